"""What people do in the dashboard. Each goes through the control API, which checks their role."""

from typing import Literal

from steptape.dashboard.markup import address
from steptape.dashboard.pages.budgets import MEASURES
from steptape.dashboard.visit import Outcome, Visit
from steptape.tracer.errors import InputError


def decide(visit: Visit) -> Outcome:
    choice = visit.one_of("decision", ("approve", "deny"))
    if not choice:
        raise InputError("Choose Approve or Deny.")
    decision: Literal["approve", "deny"] = "approve" if choice == "approve" else "deny"
    approval = visit.api.decide(visit.text("id"), decision, visit.text("reason") or None)
    return Outcome(message=f"{approval['status'].capitalize()}: {approval['tool_name']}")


def stop(visit: Visit) -> Outcome:
    visit.api.stop_session(visit.text("session"))
    return Outcome(message="Stopped. Its further model calls are refused until you set its limits again.")


def set_limits(visit: Visit) -> Outcome:
    limits = {one.setting: one.read(text) for one in MEASURES.values() if (text := visit.text(one.setting))}
    visit.api.set_limits(visit.text("session"), limits)
    return Outcome(message="Limits set. They apply from the session's next model call.")


def detach(visit: Visit) -> Outcome:
    session_id = visit.api.detach(visit.text("step"))
    return Outcome(message="The agent now has this session of its own.", go=address("sessions", session_id))


def delete(visit: Visit) -> Outcome:
    visit.api.delete_session(visit.text("session"))
    return Outcome(message="Session deleted.", go=address("sessions"))


def upload_tape(visit: Visit) -> Outcome:
    if visit.upload is None:
        raise InputError("Choose a tape to upload.")
    session_id = visit.api.import_tape(visit.upload.read())
    return Outcome(message="Tape imported.", go=address("sessions", session_id))
