"""Sets up .venv in the checkout, using nothing but Python and pip."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(PROGRAMS / "python")


def set_up(name: str) -> None:
    """Install requirements/NAME.txt and Steptape itself, unless that has been done since they changed."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Steptape needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    requirements = ROOT / "requirements" / f"{name}.txt"
    inputs = requirements.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)
    stamp = VENV / f"installed-{name}-{hashlib.sha256(inputs).hexdigest()[:16]}"
    if stamp.exists():
        return
    print(f"Setting up {VENV}. This takes a minute or two, once.", file=sys.stderr, flush=True)
    if not any(PROGRAMS.glob("pip*")):
        _must([sys.executable, "-m", "venv", str(VENV)], "On Debian and Ubuntu, install python3-venv.")
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
    _must([*install, "--requirement", str(requirements), "--editable", str(ROOT)], "pip says why above.")
    for earlier in VENV.glob(f"installed-{name}-*"):
        earlier.unlink()
    stamp.touch()


def become(*arguments: str) -> None:
    """Turn into the environment's Python, so that signals and the exit code need no passing on."""
    command = [PYTHON, *arguments]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)


def _must(command: "list[str]", advice: str) -> None:
    if subprocess.call(command, stdout=sys.stderr):
        sys.exit(f"The set-up failed. {advice}")
