"""Quick fingerprints, for finding things again. They keep no secret."""

from collections.abc import Sequence
from typing import Any

import msgspec
import xxhash

from steptape.tracer import jsontext
from steptape.tracer.conversation import Message, ToolCall

_encode = msgspec.json.Encoder().encode
_pack = msgspec.msgpack.Encoder().encode


def fingerprint(*values: Any) -> int:
    """A signed 64-bit number, which every database can hold."""
    return xxhash.xxh3_64_intdigest(_encode(values)) - 2**63


def history_fingerprint(messages: Sequence[Message]) -> int:
    """MessagePack copies text that JSON would escape, which for a long history is several times faster."""
    return xxhash.xxh3_64_intdigest(_pack(messages)) - 2**63


def short_hash(*values: Any) -> str:
    return xxhash.xxh3_64_hexdigest(_encode(values))


def call_signature(call: ToolCall) -> int:
    return fingerprint(call.name, jsontext.canonical(call.arguments))
