"""The console on PostgreSQL, with 5 million records and 50,000 open failures.

    python -m benchmarks.console [--scale 0.01] [--database URL]

Pages are timed through Django's test client: all of the server's work and none of the network's.
The retry is accepted through the admin, and applied by a real cluster of two workers.
"""

import argparse
import os
import sys
from contextlib import ExitStack
from importlib import import_module

import django

from tests.support.servers import Postgres


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="a fraction of the full size")
    parser.add_argument("--rounds", type=int, default=5, help="how often each page is timed")
    parser.add_argument("--only", choices=["pages", "retry"])
    parser.add_argument("--database", help="a scratch PostgreSQL database, to fill once and reuse")
    options = parser.parse_args()
    with ExitStack() as stack:
        url = options.database
        if not url:
            settings = {"shared_buffers": "512MB", "max_wal_size": "4GB"}
            url = stack.enter_context(Postgres(fsync=True, settings=settings)).create_database(
                "big"
            )
        os.environ.update(DATABASE_URL=url, DJANGO_SETTINGS_MODULE="tests.settings")
        django.setup()
        return import_module("benchmarks.workloads.console").run(options)


if __name__ == "__main__":
    sys.exit(main())
