"""Raw exchanges, each compressed against the one before it.

A request repeats its agent's whole history, so the previous exchange is a near-perfect prefix. A chain starts
with a key frame, and never leaves its session.
"""

import sys
from collections import OrderedDict
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from steptape.tracer.records import Exchange, StepRecord

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHAIN_LENGTH = 128
"""Bounds the work of reading one exchange."""
PREFIX_CACHE_BYTES = 16 * 2**20
PREFIX_CACHE_CHAINS = 1024
_SMALL_BYTES = 2**16
_LONG_DISTANCE_BYTES = 2**19
_MAX_WINDOW_LOG = 30

_encode = msgspec.msgpack.Encoder().encode
decode_exchange = msgspec.msgpack.Decoder(Exchange).decode


class _Tip(Struct, frozen=True, gc=False):
    chain: int
    depth: int
    plain: bytes


def may_be_adopted(step: StepRecord) -> bool:
    """A side call that belongs to no turn. Its exchange stands alone, so that it can change sessions."""
    return step.kind == "other" and step.turn_index is None


class Packer:
    """Remembers the newest exchange of recent agents. Discard it if what it packed was not stored."""

    def __init__(self) -> None:
        self._tips: OrderedDict[tuple[str, str, str | None], _Tip] = OrderedDict()
        self._bytes = 0

    def pack(self, step: StepRecord, seq: int) -> tuple[int, int, bytes]:
        """The chain, the depth in it, and the compressed exchange."""
        agent = (step.session_id, step.kind, step.agent_id)
        plain = _encode(step.exchange)
        if may_be_adopted(step):
            return seq, 0, _compress(plain, None)
        base = self._tips.pop(agent, None)
        self._bytes += len(plain) - (len(base.plain) if base else 0)
        if base and base.depth + 1 < CHAIN_LENGTH:
            tip, prefix = _Tip(base.chain, base.depth + 1, plain), base.plain
        else:
            tip, prefix = _Tip(seq, 0, plain), None
        self._tips[agent] = tip
        self._shrink()
        return tip.chain, tip.depth, _compress(plain, prefix)

    def _shrink(self) -> None:
        while len(self._tips) > PREFIX_CACHE_CHAINS or (
            self._bytes > PREFIX_CACHE_BYTES and len(self._tips) > 1
        ):
            self._bytes -= len(self._tips.popitem(last=False)[1].plain)


def unpack(frames: Iterable[tuple[str, int, bytes]]) -> Iterator[tuple[str, bytes]]:
    """From (step id, depth, data), in order of chain and depth, to (step id, encoded exchange)."""
    plain = b""
    for step_id, depth, data in frames:
        plain = unpack_frame(data, plain if depth else None)
        yield step_id, plain


def unpack_frame(data: bytes, previous: bytes | None) -> bytes:
    return zstd.decompress(
        data,
        zstd_dict=zstd.ZstdDict(previous, is_raw=True).as_prefix if previous else None,
        options={zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_LOG},
    )


def _compress(plain: bytes, prefix: bytes | None) -> bytes:
    options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
    span = len(plain) + len(prefix or b"")
    if span < _SMALL_BYTES:  # The fastest level loses sight of a longer prefix.
        options[zstd.CompressionParameter.compression_level] = 1
    elif span > _LONG_DISTANCE_BYTES:
        options[zstd.CompressionParameter.enable_long_distance_matching] = 1
        options[zstd.CompressionParameter.window_log] = min(span.bit_length(), _MAX_WINDOW_LOG)
    dictionary = zstd.ZstdDict(prefix, is_raw=True).as_prefix if prefix else None
    return zstd.compress(plain, options=options, zstd_dict=dictionary)
