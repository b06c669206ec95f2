"""From a step: send it again with edits, or fork the session there."""

import shlex
from collections.abc import Iterator
from typing import Any

from steptape.client.environment import VENDORS
from steptape.dashboard.bodies import Bodies
from steptape.dashboard.components import command, field, fold, icon, note, session_link
from steptape.dashboard.markup import Child, Node, address, el
from steptape.dashboard.pages.inspector import find_step
from steptape.dashboard.pages.sessions import base_url, variable
from steptape.dashboard.pages.transcript import reply_card
from steptape.dashboard.run import Run
from steptape.dashboard.visit import Outcome, Visit
from steptape.tracer.errors import NotFoundError
from steptape.tracer.records import StepRecord
from steptape.tracer.store.reports.sessions import SessionRow

RESULT_FIELD = "result:"


def rerun_form(visit: Visit) -> Child:
    key = el("input", name="key", type="password", autoComplete="off")
    return _form(
        visit,
        "rerun",
        "Send step {} to the model again, with no app. This is a real call, and no tool is run.",
        field("API key", key, "It is sent with this one call, and not kept."),
        el("div", el("button.button.primary", icon("play"), "Re-run step")),
    )


def fork_form(visit: Visit) -> Child:
    return _form(
        visit,
        "fork",
        "Run your app against this recording, going live at step {} with the changes below.",
        el("div", el("button.button.primary", icon("fork"), "Create fork")),
    )


def _form(visit: Visit, action: str, explanation: str, *ending: Child) -> Child:
    run = _run(visit, visit.text("session"))
    step = find_step(visit, run.steps)
    if step.step_index is None:
        return note("info", "This request reached no model. Choose a step that did.")
    request = Bodies.of(visit).request
    return el(
        "Form.stack",
        el("p.muted", explanation.format(step.step_index)),
        field("Model", _editable("input", "model", request.model or "")),
        field("System prompt", _editable("textarea", "system", request.system)),
        list(_result_fields(run, step)),
        *ending,
        action=action,
        fields={"session": step.session_id, "step": step.id, "index": step.step_index},
    )


def _editable(tag: str, name: str, value: str) -> Node:
    return el(tag, name=name, defaultValue=value, spellCheck=False, data_if_changed="")


def _result_fields(run: Run, step: StepRecord) -> Iterator[Node]:
    """The results that this step's request brought."""
    before = run.by_id.get(step.previous_step_id or "")
    if before is None:
        return
    for position, call in enumerate(before.calls):
        result = run.results.get((before.id, position))
        if result and call.source != "provider" and call.verdict == "allowed" and not call.inferred:
            name = f"{RESULT_FIELD}{before.step_index}.{position}"
            yield field(["Result of ", el("code", call.name)], _editable("textarea", name, result.text))


def _edits(visit: Visit) -> dict[str, Any]:
    """Only the fields that were changed arrive. A form sends every line end as CRLF."""
    texts = {name: text.replace("\r\n", "\n") for name, text in visit.parameters.items()}
    results = {
        name.removeprefix(RESULT_FIELD): text for name, text in texts.items() if name.startswith(RESULT_FIELD)
    }
    return {"model": visit.text("model") or None, "system": texts.get("system"), "tool_results": results}


def _run(visit: Visit, session_id: str) -> Run:
    return Run(session_id, visit.store.steps(session_id))


def rerun(visit: Visit) -> Outcome:
    session_id = visit.text("session")
    done = visit.api.rerun(session_id, visit.integer("index"), key=visit.text("key") or None, **_edits(visit))
    old, new = _run(visit, session_id), _run(visit, done.session)
    recorded = reply_card(old, find_step(visit, old.steps), tools=False)
    fresh = [reply_card(new, step, tools=False, label="Re-run") for step in new.steps]
    sides = [
        el("div.stack", el("h3", "Recorded reply"), recorded),
        el("div.stack", el("h3", "New reply"), fresh),
    ]
    return Outcome(node=el("div.columns.outcome", sides))


def fork(visit: Visit) -> Outcome:
    replay = visit.api.create_replay(visit.text("session"), from_step=visit.integer("index"), **_edits(visit))
    return Outcome(message="Fork created.", go=address("sessions", replay.session, follow=1))


def fork_guide(visit: Visit, row: SessionRow, waiting: bool) -> Child:
    """How to run an app in this fork. Once its steps arrive, the guide is folded away above them."""
    if row.replay_of is None or not (waiting or visit.text("follow")):
        return None
    try:
        upstreams = dict.fromkeys(step.upstream for step in visit.store.steps(row.replay_of) if step.upstream)
    except NotFoundError:
        return None
    prefix = f"/r/{row.id}"
    vendors = {vendor.upstream: vendor for vendor in VENDORS if vendor.upstream in upstreams}
    variables = [shlex.quote(variable(visit, vendor, prefix)) for vendor in vendors.values()]
    urls = [
        base_url(visit, name, prefix) + (vendors[name].suffix if name in vendors else "")
        for name in upstreams
    ]
    guide = el(
        "div.stack",
        el(
            "p.muted",
            "Steps before the fork are served from ",
            session_link(row.replay_of),
            ". Your app's own tools still run.",
        ),
        [el("h3", "Command"), command(" \\\n".join([*variables, "python agent.py"]))] if variables else None,
        el("h3", "Base URL"),
        [*map(command, urls)],
    )
    if waiting:
        return el("section.card", el("header", el("h2", "Waiting for your app")), el("div.body", guide))
    return el("div.card.guide", fold("How to run this fork", guide))
