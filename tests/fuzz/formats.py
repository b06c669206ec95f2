"""Coverage-guided fuzzing of SSE framing and the wire formats.

pip install atheris
python -m tests.fuzz.formats -max_total_time=120
"""

import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["steptape"]):
    from tests.formats import samples

SOURCE = Path(samples.__file__).parents[2] / "tracer/steptape/tracer/formats"
WORDS = sorted(
    {
        word
        for path in SOURCE.rglob("*.py")
        for word in path.read_text().split('"')
        if word.replace(".", "").isidentifier()
    }
)


def run(data):
    """The first byte picks the format, and whether the rest is a request or a reply."""
    if data:
        api, body = samples.APIS[data[0] % 4], data[1:]
        if data[0] & 4:
            samples.check_request(api, body)
        else:
            samples.check_reply(api, body, sum(body) % (len(body) + 1))


def mutate(data, max_size, seed):
    """Mostly change one JSON value, since changed bytes seldom get past the JSON parser."""
    chance = random.Random(seed)
    lines = data[1:].split(b"\n")
    at = chance.choice([at for at, line in enumerate(lines) if line] or [0])
    head, brace, rest = lines[at].partition(b"{")
    try:
        document = json.loads(brace + rest)
    except (ValueError, RecursionError):
        document = None
    if not document or chance.random() < 0.15:
        return atheris.Mutate(data, max_size)
    _change(document, chance)
    lines[at] = head + json.dumps(document).encode()
    return (data[:1] + b"\n".join(lines))[:max_size]


def _change(holder, chance):
    key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    if holder[key] and isinstance(holder[key], dict | list) and chance.random() < 0.8:
        return _change(holder[key], chance)
    word = chance.choice(WORDS)
    value = chance.choice(
        [None, True, 1, -1, 1e300, "", "\ud83d", word, word, [], [holder[key]], {word: holder[key]}]
    )
    holder[chance.choice([key, chance.choice(WORDS)]) if isinstance(holder, dict) else key] = value
    return None


def main():
    with tempfile.TemporaryDirectory() as folder:
        for number, api in enumerate(samples.APIS):
            seeds = {
                "stream": bytes([number]) + samples.sse(*samples.EVENTS[api]),
                "body": bytes([number]) + json.dumps(samples.BODIES[api]).encode(),
                "request": bytes([number + 4]) + json.dumps(samples.REQUESTS[api]).encode(),
            }
            for name, seed in seeds.items():
                Path(folder, f"{api}-{name}").write_bytes(seed)
        atheris.Setup([*sys.argv, folder], run, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
