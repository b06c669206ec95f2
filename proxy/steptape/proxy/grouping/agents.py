"""Which agent is speaking, from what the wire offers."""

import re
from collections.abc import Mapping

from msgspec import Struct

from steptape.proxy.grouping.lines import Line, Link
from steptape.tracer.conversation import Request

FIRST_AGENT = "main"
_ROLE = re.compile(r"You are (?!(?:an?|the|here|not|now) )([^.,:\n]{1,60})[.,]")


class ClientIds(Struct, frozen=True):
    """What coding agents say of themselves in headers."""

    session: str | None = None
    thread: str | None = None
    """The agent that speaks."""
    parent: str | None = None
    """The thread that started it, if it is a sub-agent."""
    agent_name: str | None = None


def client_ids(headers: Mapping[str, str]) -> ClientIds:
    get = headers.get
    if session := get("x-claude-code-session-id"):
        if agent := get("x-claude-code-agent-id"):
            parent = get("x-claude-code-parent-agent-id", session)
            return ClientIds(session, agent, parent, get("x-claude-code-agent-type"))
        return ClientIds(session, session)
    thread, session = get("thread-id") or get("thread_id"), get("session-id") or get("session_id")
    return ClientIds(
        session or thread, thread or session, get("x-codex-parent-thread-id"), get("x-openai-subagent")
    )


def role_in_prompt(system: str) -> str | None:
    """The Researcher of "You are Researcher.", but nothing for "You are helpful."."""
    match = _ROLE.match(system)
    if match and ("Your personal goal is" in system or (match[1][0].isupper() and match[1].count(" ") < 4)):
        return match[1]
    return None


def handed_to(link: Link, system_hash: int, tools_hash: int) -> str | None:
    """If another agent has taken the conversation over, its name, or "" where it has none."""
    changed = [system_hash != link.line.system_hash, tools_hash != link.line.tools_hash]
    targets = [call.hands_to for call in link.calls if call.hands_to]
    if targets and any(changed):
        return targets[0]
    return "" if all(changed) else None


def name_in_history(request: Request, reply_index: int, line: Line) -> str | None:
    """LangGraph signs an agent's messages, which shows only from its second request."""
    name = request.messages[reply_index].name if reply_index >= 0 else None
    return name if name != line.agent else None
