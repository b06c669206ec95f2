"""Install what the benchmarks need and run them: `python scripts/benchmark.py [BENCHMARK]...`."""

import os
import sys

from environment import ROOT, become, set_up

set_up("dev")
os.chdir(ROOT)
become("-m", "benchmarks", *sys.argv[1:])
