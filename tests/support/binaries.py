"""Finding the programs that the tests start."""

import os
import shutil
import subprocess
from pathlib import Path


class MissingBinary(RuntimeError):
    """A program is not installed. A test that raises this is skipped, except in CI."""


def in_ci():
    return os.environ.get("CI", "").lower() in {"true", "1"}


def find_binary(*names, package, directories=()):
    """Return the first of `names` that is on PATH or in `directories`."""
    path = os.pathsep.join([*os.get_exec_path(), *map(str, directories), "/usr/sbin"])
    for name in names:
        if found := shutil.which(name, path=path):
            return Path(found)
    raise MissingBinary(f"{names[0]} is not installed (Debian package: {package})")


def postgres_directory():
    """Return the directory that holds both `initdb` and `postgres`."""
    debian = Path("/usr/lib/postgresql").glob("*/bin")
    directories = sorted(debian, key=lambda path: float(path.parent.name), reverse=True)
    if pg_config := shutil.which("pg_config"):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        directories[:0] = answer.stdout.splitlines()
    return find_binary("initdb", package="postgresql", directories=directories).resolve().parent


def chromium():
    return find_binary("chromium", "chromium-browser", "google-chrome", package="chromium")
