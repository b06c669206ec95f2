"""What an operator does to agents that are running."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from steptape.cli import output
from steptape.cli.connection import connect
from steptape.cli.options import AsJson, Config, Data, MaxCost, MaxSteps, MaxTotalTokens, Session, Url, limits
from steptape.tracer.errors import NotFoundError

ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="An approval's id, or a unique prefix of one.")]
Reason = Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Kept with the decision.")]


def approvals(
    expired: Annotated[bool, typer.Option("--expired", help="List those that ran out of time.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """List the tool calls that wait for a decision."""
    with connect(url, data, config) as api:
        waiting = api.approvals(expired=expired)
        if as_json:
            output.print_json(waiting)
            return
        for approval in waiting:
            queries = [
                step["query"]
                for step in api.steps(approval["session_id"])
                if step["id"] == approval["step_id"]
            ]
            _print_approval(approval, output.brief(next(iter(queries), None), 300))
    output.say("Decide with: steptape approve ID, or steptape deny ID" if waiting else "Nothing is waiting.")


def approve(
    approval: ApprovalId, reason: Reason = None, url: Url = None, data: Data = None, config: Config = None
) -> None:
    """Let one waiting tool call through, once."""
    with connect(url, data, config) as api:
        decided = api.decide(approval, "approve", reason)
    _print_decision(decided)


def deny(
    approval: ApprovalId, reason: Reason = None, url: Url = None, data: Data = None, config: Config = None
) -> None:
    """Keep one waiting tool call from the app."""
    with connect(url, data, config) as api:
        decided = api.decide(approval, "deny", reason)
    _print_decision(decided)


def stop(session: Session, url: Url = None, data: Data = None, config: Config = None) -> None:
    """Refuse a session's further model calls. `limit` lets it go on."""
    with connect(url, data, config) as api:
        output.say(f"Stopped session {api.stop_session(session)}.")


def limit(
    session: Session,
    max_steps: MaxSteps = None,
    max_total_tokens: MaxTotalTokens = None,
    max_cost: MaxCost = None,
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Raise the limits that block a session, and lift any stop.

    Where none blocks, they are set on the whole session. With no flags, it only lifts the stop.
    """
    from steptape.client.api import session_path

    with connect(url, data, config) as api:
        outcome = api.call(
            "POST", session_path(session, "limits"), limits(max_steps, max_total_tokens, max_cost)
        )
        output.say(f"Session {outcome['id']}: {outcome['message']}")
        _print_budgets(api.budgets(outcome["id"]))


def budgets(
    session: Annotated[
        str | None, typer.Argument(metavar="SESSION", help="Default: the budgets that sessions share.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Show how much of each budget is spent, and without SESSION or --json, the state of each monitor."""
    with connect(url, data, config) as api:
        uses, monitors = api.budgets(session), []
        if not (session or as_json):
            with suppress(NotFoundError):  # A server of an earlier version has no such route.
                monitors = api.call("GET", "/api/monitors")
    (output.print_json if as_json else _print_budgets)(uses)
    if monitors:
        output.say()
        _print_monitors(monitors)


def test_alerts(as_json: AsJson = False, url: Url = None, data: Data = None, config: Config = None) -> None:
    """Send a test alert to each of the server's targets. Exits with 1 unless all took it."""
    with connect(url, data, config) as api:
        outcomes = api.test_alerts()
    if as_json:
        output.print_json(outcomes)
    elif outcomes:
        output.print_table(["target", "result"], [[o["target"], o["error"] or "sent"] for o in outcomes])
    else:
        output.say("Alerts go only to the log and the alerts view. Set webhooks or notify under [alerts].")
    raise typer.Exit(0 if outcomes and not any(outcome["error"] for outcome in outcomes) else 1)


def _print_decision(decided: dict[str, Any]) -> None:
    output.say(f"{decided['status'].capitalize()} {decided['tool_name']} ({decided['id']}).")
    if note := decided.get("note"):
        output.say(note)


def _print_approval(approval: dict[str, Any], query: str | None) -> None:
    fields = {
        "tool": approval["tool_name"],
        "arguments": approval["tool_args"],
        "asked by": query or "-",
        "session": approval["session_id"],
        "rule": approval["rule"],
        "expires": output.local_time(approval["expires_at"]),
    } | ({"note": approval["note"]} if approval.get("note") else {})
    output.say(approval["id"])
    for name, text in fields.items():
        # Marked, so that a line inside the arguments cannot pass for one of ours.
        output.say(f"  {name:<10} " + text.replace("\n", f"\n{'|':>12}"))
    output.say()


def _print_budgets(uses: list[dict[str, Any]]) -> None:
    if not uses:
        output.say("No budget applies.")
        return
    rows = [
        [
            use["name"],
            " ".join(filter(None, (use["per"], use["subject"]))),
            " ".join(filter(None, (use["window"], use["timezone"]))) or None,
            use["action"],
            *_spent(use),
            ", ".join(f"{name} {glob}" for name, glob in (use["only"] or {}).items()) or None,
        ]
        for use in uses
    ]
    output.print_table(["budget", "per", "window", "action", "steps", "tokens", "cost", "only"], rows)


def _print_monitors(monitors: list[dict[str, Any]]) -> None:
    rows = [
        [
            *[monitor[key] for key in ("name", "state", "metric")],
            *[monitor["words"][key] for key in ("value", "count", "scope", "condition")],
            output.local_time(monitor["since"]),
            monitor["reason"],
        ]
        for monitor in monitors
    ]
    output.print_table(["monitor", "state", "metric", "value", "of", "over", "fires", "since", "note"], rows)


def _spent(use: dict[str, Any]) -> list[str]:
    forms = {"steps": "{:,}", "tokens": "{:,}", "cost_usd": "${:.4f}"}
    return [
        " of ".join(
            form.format(side[measure]) for side in (use["spent"], use["limit"]) if side[measure] is not None
        )
        for measure, form in forms.items()
    ]
