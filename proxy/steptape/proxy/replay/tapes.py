"""Moves sessions between the store and tapes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import cast

from steptape.tracer.errors import NotFoundError, TapeError
from steptape.tracer.masking.redactor import SECRET_PATTERNS, Redactor
from steptape.tracer.records import SessionRecord, StepRecord
from steptape.tracer.store.base import Store
from steptape.tracer.tapes import Tape, dump_tape, load_tape


class Tapes:
    def __init__(self, store: Store, redactor: Redactor) -> None:
        self._store, self._redactor = store, redactor
        self._threads = ThreadPoolExecutor(2, "steptape-tape")
        """A large tape takes seconds and much memory, so further ones queue here and hold up nothing else."""

    async def export(self, session_id: str, *, mask: bool) -> bytes:
        return await asyncio.wrap_future(self._threads.submit(self._export, session_id, mask))

    async def load(self, data: bytes, owner: str | None) -> str:
        """Gives the id of the session that has the tape's content."""
        return await asyncio.wrap_future(self._threads.submit(self._load, data, owner))

    def _export(self, session_id: str, mask: bool) -> bytes:
        session, steps = self._store.session(session_id), self._store.steps(session_id, exchanges=True)
        if mask:
            masked = Redactor(SECRET_PATTERNS).record
            session, steps = (
                cast(SessionRecord, masked(session)),
                [cast(StepRecord, masked(s)) for s in steps],
            )
        return dump_tape(session, steps)

    def _load(self, data: bytes, owner: str | None) -> str:
        tape = load_tape(data, owner)
        if tape.recorded_as and self._is_still_here(tape, tape.recorded_as):
            return tape.recorded_as
        redacted = self._redactor.record
        self._store.insert_session([redacted(tape.session), *map(redacted, tape.steps)])
        return tape.session.id

    def _is_still_here(self, tape: Tape, session_id: str) -> bool:
        """Whether the tape is just an export of that session. Only the content can tell."""
        owner = tape.session.owner
        with suppress(NotFoundError, TapeError):
            if owner in (None, self._store.session(session_id).owner):
                exports = (self._export(session_id, mask) for mask in (False, True))
                return any(load_tape(data, owner).session.id == tape.session.id for data in exports)
        return False
