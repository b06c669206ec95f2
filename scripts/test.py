"""Install the test tools in .venv and run the tests: `python scripts/test.py [PYTEST ARGUMENTS]`."""

import os
import sys

from environment import PROGRAMS, ROOT, become, set_up

set_up("dev")
os.chdir(ROOT)
os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', '')}"
in_parallel = ["--numprocesses=auto", "--maxprocesses=8", "--dist=loadfile"]
become("-m", "pytest", *(sys.argv[1:] or in_parallel))
