"""Moves sessions between the store and tapes. Both directions block, so they run off the event loop."""

from contextlib import suppress
from typing import TYPE_CHECKING, cast

from steptape.tracer.errors import NotFoundError, TapeError
from steptape.tracer.records import SessionRecord, StepRecord
from steptape.tracer.tapes import Tape, dump_tape, load_tape

if TYPE_CHECKING:
    from steptape.proxy.services import Services


def export_tape(services: "Services", session_id: str, *, mask: bool) -> bytes:
    session, steps = services.store.session(session_id), services.store.steps(session_id, exchanges=True)
    if mask:
        masked = services.replays.secrets.record
        session, steps = cast(SessionRecord, masked(session)), [cast(StepRecord, masked(s)) for s in steps]
    return dump_tape(session, steps)


def import_tape(services: "Services", data: bytes, owner: str | None) -> str:
    """Gives the id of the session that has the tape's content."""
    tape = load_tape(data, owner)
    if tape.recorded_as and _is_still_here(services, tape, tape.recorded_as):
        return tape.recorded_as
    redacted = services.recorder.redactor.record
    services.store.insert_session([redacted(tape.session), *map(redacted, tape.steps)])
    return tape.session.id


def _is_still_here(services: "Services", tape: Tape, session_id: str) -> bool:
    """Whether the tape is just an export of that session. Only the content can tell."""
    owner = tape.session.owner
    with suppress(NotFoundError, TapeError):
        if owner in (None, services.store.session(session_id).owner):
            exports = (export_tape(services, session_id, mask=mask) for mask in (False, True))
            return any(load_tape(data, owner).session.id == tape.session.id for data in exports)
    return False
