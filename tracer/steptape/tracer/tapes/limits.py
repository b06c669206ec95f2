"""How large a tape may be. Export holds to the same limits, so whatever it writes can be loaded."""

from steptape.tracer.errors import TapeError

MAX_TAPE_BYTES = 64 * 2**20
MAX_EXPANDED_BYTES = 512 * 2**20
"""Of all bodies, once the history that the tape holds only once is repeated."""
MAX_EXPANDED_PIECES = 16_000_000
MAX_LINES = 2_000_000
MAX_STEPS = 10_000
MAX_FILE_BYTES = MAX_TAPE_BYTES + MAX_LINES + 3
"""With room for the CRLF and BOM that a tape may have been given since."""


def check(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise TapeError(f"the tape is too large: it may have at most {limit:,} {what}")
