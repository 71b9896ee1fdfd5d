"""What the demo makes on this machine and git ignores: its database, log, key and password."""

import os
import secrets
from pathlib import Path

DIRECTORY = Path(os.environ.get("DEMO_DIR") or Path(__file__).parents[1] / ".demo").resolve()


def secret(name: str, length: int) -> str:
    """The secret of that name, generated when it is first needed."""
    DIRECTORY.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = DIRECTORY / name
    if not path.exists():
        path.write_text(secrets.token_hex(length // 2))
    return path.read_text().strip()
