import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import STEPTAPE

APP = [sys.executable, str(Path(__file__).with_name("app.py"))]


@pytest.fixture
def app():
    """The command line of a user's program: see app.py."""
    return APP


@pytest.fixture
def launch():
    """Start a `steptape` command with pipes, and end it after the test if it is still running."""
    processes = []

    def launch(*arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*STEPTAPE, *map(str, arguments)]
        processes.append(subprocess.Popen(command, encoding="utf-8", **pipes | options))
        return processes[-1]

    yield launch
    for process in processes:
        with process:
            process.terminate()
