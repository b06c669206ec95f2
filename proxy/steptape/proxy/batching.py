"""Under load, each stage runs for all waiting requests in a row.

One stage's code fits in the processor's cache, and the whole path's does not: see docs/performance.md.
"""

import asyncio
from collections.abc import Awaitable


def next_stage() -> Awaitable[None]:
    """Lets the other requests catch up."""
    return asyncio.sleep(0)
