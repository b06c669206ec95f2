"""Install Steptape in .venv and run it: `python scripts/start.py [COMMAND...]`. The default is `demo`."""

import sys

from environment import become, set_up

set_up("run")
become("-P", "-m", "steptape.cli", *(sys.argv[1:] or ["demo"]))
