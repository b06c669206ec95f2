"""Each kind of slow work takes turns in a lane of its own. The reads that requests wait for need none."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from steptape.tracer.errors import UnavailableError

LANES = {
    # How many run at once, and how many seconds another waits for its turn.
    "reports": (3, 10.0),
    "SQL queries": (2, 15.0),
    "reads of whole sessions": (2, 30.0),
    "exports": (2, 120.0),
    "edits": (1, 120.0),
}
CONNECTIONS = sum(width for width, _ in LANES.values()) + 6
"""With every lane full, one is left for the writer and five for quick reads."""


class Lanes:
    def __init__(self) -> None:
        self._room = {name: threading.Semaphore(width) for name, (width, _) in LANES.items()}

    @contextmanager
    def turn(self, name: str) -> Iterator[None]:
        if not self._room[name].acquire(timeout=LANES[name][1]):
            raise UnavailableError(f"The store is busy with other {name}. Try again shortly.")
        try:
            yield
        finally:
            self._room[name].release()
