"""Install the peers in an environment of their own, and run the benchmark in it."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv-bench"
PYTHON = ENVIRONMENT / "bin" / "python"
REQUIREMENTS = ROOT / "benchmarks" / "requirements.txt"


def install():
    stamp = ENVIRONMENT / "installed"
    wanted = REQUIREMENTS.read_text() + (ROOT / "pyproject.toml").read_text()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing the peers in {ENVIRONMENT.name}", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
    pip = [PYTHON, "-m", "pip", "install", "-qq", "--disable-pip-version-check"]
    subprocess.run([*pip, "-e", f"{ROOT}[postgres]", "-r", REQUIREMENTS], check=True)
    stamp.write_text(wanted)


if __name__ == "__main__":
    install()
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    os.execve(PYTHON, [PYTHON, "-m", "benchmarks.run", *sys.argv[1:]], environment)
