"""The credentials that one request carried, so that no record of it repeats them."""

import re
from collections.abc import Iterable

from msgspec import Struct

from steptape.tracer.masking.redactor import Redactor

# A placeholder key such as "ollama" or "anything" is also a word that prompts use.
_LOOKS_SECRET = re.compile(r"(?=.*[\d_-])\S{8,}|\S{16,}")


class Credentials(Struct, frozen=True):
    secrets: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()
    """Those that the request's body holds. It may be long, so it is searched once."""

    @classmethod
    def of(cls, found: Iterable[str], body: bytes | None = None) -> "Credentials":
        """With no body to search, all of them are masked."""
        values = sorted({value.rpartition(" ")[2] for value in found})
        secrets = tuple([value for value in values if _LOOKS_SECRET.fullmatch(value)])
        return cls(secrets, tuple([value for value in secrets if body is None or value.encode() in body]))

    def masking(self, *others: bytes) -> Redactor | None:
        """What takes them out of a record, if the request's body or one of these repeats one."""
        found = [
            value
            for value in self.secrets
            if value in self.repeated or any(value.encode() in other for other in others)
        ]
        return Redactor([re.escape(value) for value in found]) if found else None
