"""Run by a fresh install's Python: records one step, reads it back, and loads the packaged files."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx

import steptape.cli
from steptape.cli.scripted import Provider, Say, in_order

assert Path(steptape.cli.__file__).is_relative_to(Path(sys.prefix).resolve()), (
    "this is not the installed copy"
)

STEPTAPE = Path(sys.executable).with_name("steptape")
APP = """
import os, httpx
body = {"model": "gpt-4.1-mini", "messages": [{"role": "user", "content": "Are you there?"}]}
httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body, trust_env=False).raise_for_status()
"""

with Provider(in_order(Say("Here."))) as provider:
    variables = {"OPENAI_BASE_URL": f"{provider.url}/v1", "HOME": str(Path.cwd())}
    subprocess.run(
        [STEPTAPE, "run", "--data", "data", "--", sys.executable, "-c", APP], env=variables, check=True
    )
query = "SELECT query, text, cost_usd > 0 AS priced FROM steps"
rows = json.loads(subprocess.check_output([STEPTAPE, "sql", "--data", "data", "--json", query]))
assert rows == [{"query": "Are you there?", "text": "Here.", "priced": True}], rows

command = [STEPTAPE, "demo", "--fast", "--no-browser", "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as demo:
    try:
        url = next(line.split()[-1] for line in demo.stdout if "--url" in line)
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
            assets = re.findall(r'"(/ui/assets/[^"]+)"', http.get("/ui/").raise_for_status().text)
            assert assets, "the dashboard's own files are missing"
            for path in [*assets, "/api/docs"]:
                http.get(path).raise_for_status()
    finally:
        demo.terminate()
print("The install records a step, runs the demo and serves the dashboard.")
