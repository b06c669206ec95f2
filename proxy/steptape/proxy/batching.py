"""Under load, each stage runs for all waiting requests in a row.

One stage's code fits in the processor's cache, and the whole path's does not: see docs/performance.md.
"""

import types
from collections.abc import Generator


@types.coroutine
def next_stage() -> Generator[None, None, None]:
    """Lets the other requests catch up, as `asyncio.sleep(0)` does in twice the time."""
    yield
