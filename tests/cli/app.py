"""A user's program. It sends each line of its input to the model, and prints the reply or the status."""

import json
import os
import sys
import urllib.error
import urllib.request

for line in sys.stdin:
    body = {"model": "gpt-4.1-mini", "messages": [{"role": "user", "content": line.strip()}]}
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    try:
        with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
            print(json.load(reply)["choices"][0]["message"]["content"], flush=True)
    except urllib.error.HTTPError as error:
        print(error.code, flush=True)
