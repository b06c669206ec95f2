"""Fuzzes the tape loader. With atheris installed, run `python -m tests.fuzz.tapes -max_total_time=60`."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["steptape"]):
    from steptape.tracer.errors import TapeError
    from steptape.tracer.tapes import dump_tape, load_tape
    from tests.replay.records import SESSION, chat_run, step


def exchanges(steps):
    return [
        one.exchange and (one.exchange.body, one.exchange.response and one.exchange.response.body)
        for one in steps
    ]


def check(data):
    """As a body, any bytes survive a tape. As a tape, they are refused or can be written again."""
    assert exchanges(load_tape(dump_tape(SESSION, [step(0, data, data)])).steps) == [(data, data)]
    try:
        tape = load_tape(data)
    except TapeError:
        return
    assert exchanges(load_tape(dump_tape(tape.session, tape.steps)).steps) == exchanges(tape.steps)


if __name__ == "__main__":
    run = chat_run(("look", {"at": "Zürich"}, "18 °C"), "Warm.")
    binary = step(0, b"\xff\x00", b"a \r\n\r\n", pace=((2, 1.0), (6, 2.0)))
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(
            [dump_tape(SESSION, run), dump_tape(SESSION, [binary]), run[1].exchange.body]
        ):
            Path(corpus, str(number)).write_bytes(sample)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
