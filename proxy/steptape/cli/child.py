"""Runs a user's program with its model calls sent through Steptape."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from steptape.cli import output
from steptape.client.channel import Channel
from steptape.client.environment import Routing, run_variables
from steptape.client.marker import marked

PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")


def run_child(
    command: Sequence[str], run: Channel, routing: Routing, extra: Mapping[str, str] | None = None
) -> int:
    """Run it under `run.prefix` with our own stdin, stdout and stderr. Gives its exit code, as a shell would.

    `routing` is from `plan_routing`, and the server must already have been given its `upstreams`.
    """
    variables = run_variables(os.environ, routing, run.url, run.base, run.session)
    with ExitStack() as stack:
        try:
            stack.enter_context(marked(run))
        except OSError as error:
            output.note(f"`steptape mcp` will not find this run, since HOME is not writable: {error}")
        try:
            child = subprocess.Popen(
                command, env={**os.environ, **variables, **(extra or {})}, close_fds=False
            )
        except OSError as error:
            return cannot_run(command, error)
        with signals_passed_to(child):
            return exit_code(child.wait())


def cannot_run(command: Sequence[str], error: OSError) -> int:
    """Say why, and give the exit code that a shell would."""
    output.note(f"cannot run {command[0]}: {error.strerror}")
    return 127 if isinstance(error, FileNotFoundError) else 126


def exit_code(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


@contextmanager
def signals_passed_to(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    def pass_on(number: int, _: object) -> None:
        # The terminal has sent Ctrl+C to the child too, and many programs take a second as "quit now".
        if not (signal.Signals(number).name in FROM_THE_KEYBOARD and _has_the_terminal()):
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in PASSED_ON if hasattr(signal, name)]
    earlier = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _has_the_terminal() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with Path(os.ctermid()).open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
