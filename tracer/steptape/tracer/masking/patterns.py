"""The search for [redact]'s patterns, which reads closely only what is new and might match."""

from collections.abc import Sequence

import msgspec
import re2

from steptape.tracer.masking import allowance, escapes, streams, wire_fields
from steptape.tracer.masking.finder import Edit, Finder
from steptape.tracer.masking.memory import Edits, Memory, packed
from steptape.tracer.masking.sieve import Sieve

_LONG_TEXT = 128
_NO_EDITS = packed([], str)
_read_json = msgspec.json.Decoder(msgspec.Raw).decode


class PatternFinder(Finder):
    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [re2.compile(pattern) for pattern in patterns]
        self._any = re2.compile("|".join(f"(?:{pattern})" for pattern in patterns))
        self._sieve = Sieve(patterns)
        self._streams = streams.Streams(self)
        self._long_texts: Memory[Edits[str]] = Memory()

    def may_match(self, text: str) -> bool:
        return self._sieve.may_match(text)

    def in_body(self, body: str) -> list[Edit]:
        return [] if self._is_clean(body) else super().in_body(body)

    def in_text(self, text: str, depth: int = 0) -> list[Edit]:
        if self._sieve.lacks_signs(text):
            return []
        if depth or len(text) < _LONG_TEXT:
            return super().in_text(text, depth)
        digest = self._long_texts.digest(text.encode(errors="surrogatepass"))
        if (found := self._long_texts.find(digest)) is None:
            found = packed(edits, str) if (edits := super().in_text(text)) else _NO_EDITS
        self._long_texts.keep(digest, found, len(found.starts))
        allowance.will_read(len(found.starts) * 8)
        return [Edit(*edit) for edit in zip(*found, strict=True)]

    def matches(self, text: str) -> list[tuple[int, int]]:
        allowance.will_skim(len(text))
        if not self._any.search(encoded := escapes.as_utf8(text)):
            return []
        searched = encoded if len(encoded) == len(text) else encoded.decode()
        spans = []
        for pattern in self._patterns:
            for found in pattern.finditer(searched):
                allowance.will_read(32)
                spans.append(found.span())
        return [(start, end) for start, end in spans if end > start]

    def _is_clean(self, body: str) -> bool:
        """False may be in vain."""
        # An escape that is split between two fragments shows in the body only as a backslash.
        if self._sieve.lacks_signs(body) and not streams.may_split_an_escape(body):
            return True
        if _is_object(body):
            return not (wire_fields.may_echo_stream(body) or self.may_match(body))
        return self._streams.is_clean(body)


def _is_object(body: str) -> bool:
    try:
        return body.startswith("{") and bool(_read_json(body))
    except (ValueError, RecursionError):
        return False
