"""Quick fingerprints, for finding things again. They keep no secret."""

from typing import Any

import msgspec
import xxhash

_encode = msgspec.json.Encoder().encode


def fingerprint(*values: Any) -> int:
    """A signed 64-bit number, which every database can hold."""
    return xxhash.xxh3_64_intdigest(_encode(values)) - 2**63


def short_hash(*values: Any) -> str:
    return xxhash.xxh3_64_hexdigest(_encode(values))
