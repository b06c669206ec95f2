"""Gives each request its place, from the strongest evidence that it carries, and files each reply."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from steptape.proxy.grouping import agents, keys, turns
from steptape.proxy.grouping.family import Family
from steptape.proxy.grouping.lines import Line, Link, Place
from steptape.proxy.grouping.offers import Match, offers_in
from steptape.proxy.grouping.open_calls import OpenCalls, scope_of
from steptape.proxy.grouping.repeats import Repeats
from steptape.proxy.grouping.replies import Found, Replies
from steptape.proxy.live.base import LiveState, Space
from steptape.proxy.recorder import Recorder
from steptape.proxy.relay.inbound import clean_label
from steptape.proxy.relay.step import Step
from steptape.proxy.sessions import DAY_S, Sessions
from steptape.tracer import loops
from steptape.tracer.conversation import Message, Request, after_last_reply
from steptape.tracer.hashing import fingerprint, short_hash
from steptape.tracer.loops import Streaks
from steptape.tracer.records import AgentNameRecord, SessionRecord
from steptape.tracer.skills import skill_in_prompt

_AGENT_NAMES = Space("agents", str, DAY_S)


class _Arrival(Struct, frozen=True):
    """What is known of a request before its place is."""

    step: Step
    request: Request
    ids: agents.ClientIds
    system_hash: int
    tools_hash: int

    @property
    def scope(self) -> str:
        return scopes_of(self.step)[0]

    @property
    def sender(self) -> str:
        return sender_of(self.step)

    @property
    def maker(self) -> int:
        return self.system_hash ^ self.tools_hash


def scopes_of(step: Step) -> list[str]:
    """Where its reply is filed, its own scope first. A request that drops the session header still links."""
    owner = step.inbound.caller.owner
    own = scope_of(owner, step.pin)
    return [own] if step.pin is None or step.inbound.is_replay else [own, scope_of(owner, None)]


def sender_of(step: Step) -> str:
    return f"{step.key_hash}/{step.pin}/{step.user}"


def keys_of(step: Step) -> list[int]:
    assert step.request
    sender = sender_of(step)
    return [
        key for scope in scopes_of(step) for key in keys.reply_keys(step.request, step.reply, scope, sender)
    ]


class Linker:
    def __init__(self, live: LiveState, recorder: Recorder, sessions: Sessions) -> None:
        self._recorder = recorder
        self._sessions = sessions
        self._replies = Replies(live, recorder)
        self._family = Family(live, self._replies)
        self._names = live.table(_AGENT_NAMES)
        self.repeats = Repeats(live)
        self.open_calls = OpenCalls(live, self._replies)

    async def place(self, step: Step) -> None:
        ids = agents.client_ids(step.inbound.header)
        pinned_by = await self._pin(step, ids)
        if (request := step.request) is None:
            step.place = Place(line=replace(step.place.line, user_id=step.inbound.label("user")))
            return
        arrival = _Arrival(step, request, ids, fingerprint(request.system), fingerprint(request.tools))
        place = await self.repeats.retried(step)
        if place is None:
            place = await self._continuation(arrival) or await self._opening(arrival)
            place = await self._labelled(arrival, place)
            if pinned_by:
                place = replace(place, linked_by=pinned_by, inferred=False)
        step.place = place
        if place.previous and (request.continues or request.conversation):
            step.sizes = step.sizes.after(place.previous.sizes)

    async def file(self, step: Step, link: Link, link_keys: Sequence[int]) -> None:
        """Done before the app has the reply's end, so that its next request finds it."""
        assert step.request
        await self._replies.file(link, link_keys)
        maker = link.line.system_hash ^ link.line.tools_hash
        for offer in offers_in(step.request, step.reply, step.id, link.line.session_id, maker, link.ended_at):
            await self._family.offer(scopes_of(step), offer)
        if thread := agents.client_ids(step.inbound.header).thread:
            await self._family.note_thread(step.inbound.caller.owner, thread, step.id)

    async def _pin(self, step: Step, ids: agents.ClientIds) -> str | None:
        """Settle on the session that a path or header names. Gives which it was."""
        inbound, owner = step.inbound, step.inbound.caller.owner
        name, pinned_by = inbound.session, "header" if "x-steptape-session" in inbound.header else "path"
        if name is None:
            parent = await self._family.latest_of_thread(owner, ids.parent) if ids.parent else None
            name = parent.line.session_id if parent else ids.session
            name, pinned_by = name or (step.request.client_session if step.request else None), "client_header"
        if not name:
            return None
        step.pin = (
            name if inbound.is_replay else await self._sessions.pin(clean_label(name, "session"), owner)
        )
        step.place = Place(line=replace(step.place.line, session_id=step.pin))
        return pinned_by

    async def _continuation(self, arrival: _Arrival) -> Place | None:
        step, messages = arrival.step, arrival.request.messages
        added = after_last_reply(messages)
        mark = fingerprint(turns.user_text(added))
        lookups = keys.lookups(arrival.request, arrival.scope, arrival.sender)
        found = await self._replies.claim(lookups, mark, step.started_at)
        if found is None:
            return None
        link, index = found.link, found.lookup.reply_index
        added = () if index == len(messages) - 1 else added
        results = turns.pair_results(messages, index, link, step.started_at)
        line = await self._speaker(arrival, found)
        if await self._starts_turn(arrival, found, added, mark):
            turn = await self._sessions.next_turn(line.session_id, line.turn_index + 1)
            query = turns.find_query([message for message in added if not message.results] or added)
            skill = skill_in_prompt(arrival.request.system)
            line = replace(line, turn_index=turn, query=query, skill=skill, streaks=Streaks())
        else:
            # A screenshot comes inside its result, or in a message after it where the API takes only text.
            media = [each for message in added for each in message.media]
            line = replace(line, streaks=loops.advance(line.streaks, link.calls, results, media))
        return Place(
            line=line,
            previous=link,
            linked_by=found.lookup.linked_by,
            inferred=found.lookup.inferred,
            new_input=turns.user_text(added),
            results=results,
        )

    async def _starts_turn(
        self, arrival: _Arrival, found: Found, added: Sequence[Message], mark: int
    ) -> bool:
        if turns.starts_turn(added, found.link):
            if added[-1].name in (None, "user"):
                return True
            # In a group chat the other agents' answers come as named user messages.
            said = replace(arrival.request, system="", messages=tuple(added))
            return await self._family.parent(said, arrival.scope, 0, arrival.step.started_at) is None
        # Results that were sent before, and refused, now come with a user's words after them.
        if found.is_first or turns.user_text(added) is None:
            return False
        return await self._replies.first_claim(found.link.step_id) != mark

    async def _speaker(self, arrival: _Arrival, found: Found) -> Line:
        """The line that goes on: the reply's own, unless it has been detached or handed off."""
        link, line, request = found.link, found.link.line, arrival.request
        if line.guessed and (session_id := await self._sessions.detached_to(line.agent_id)):
            line = replace(line, session_id=session_id, turn_index=0, parent_step_id=None)
        name = agents.name_in_history(request, found.lookup.reply_index, line)
        if name and not arrival.step.inbound.label("agent"):
            line = self._rename(line, name)
        if request.continues and not request.system and not request.tools:
            return line
        name = agents.handed_to(link, arrival.system_hash, arrival.tools_hash)
        if name is not None:
            name = agents.role_in_prompt(request.system) or name or _unnamed(arrival)
            line = replace(line, agent_id=arrival.step.id, agent=name, parent_step_id=link.step_id)
        return replace(line, system_hash=arrival.system_hash, tools_hash=arrival.tools_hash)

    async def _opening(self, arrival: _Arrival) -> Place:
        """The place of a request that continues no reply."""
        step, request = arrival.step, arrival.request
        opening = keys.opening_key(request, arrival.scope, arrival.sender)
        line = Line(
            session_id=step.place.session_id,
            agent_id=step.id,
            agent=agents.FIRST_AGENT,
            turn_index=0,
            query=turns.find_query(request.messages),
            skill=skill_in_prompt(request.system),
            system_hash=arrival.system_hash,
            tools_hash=arrival.tools_hash,
            openings=(opening, opening),
        )
        place = Place(line=line, new_input=turns.user_text(after_last_reply(request.messages)))
        if refused := await self.repeats.restarted(opening, step.started_at):
            if refused.openings[-1] != opening:
                line = replace(line, session_id=refused.session_id, turn_index=refused.turn_index)
                refused = await self._named_root(arrival, line)
            return replace(place, line=replace(refused, streaks=Streaks()), linked_by="restart")
        family = await self._family.parent(request, arrival.scope, arrival.maker, step.started_at)
        if family and (step.pin or not _is_another_user(step, family[0])):
            child = self._child(arrival, line, *family)
            return replace(place, line=child, linked_by=family[1].offer.evidence, inferred=True)
        thread, owner = arrival.ids.parent, step.inbound.caller.owner
        parent = await self._family.latest_of_thread(owner, thread) if thread else None
        if parent and parent.line.session_id == line.session_id:
            return replace(place, line=self._child(arrival, line, parent, None))
        if step.pin:
            line = replace(line, session_id=step.pin, turn_index=await self._sessions.next_turn(step.pin))
        else:
            line = replace(line, session_id=await self._sessions.begin(owner, turns_taken=1))
        return replace(place, line=await self._named_root(arrival, line), starts_session=step.pin is None)

    def _child(self, arrival: _Arrival, line: Line, parent: Link, match: Match | None) -> Line:
        if match and match.speaker and match.speaker != parent.line.agent:
            self._rename(parent.line, match.speaker)
        said = [turns.typed_text(message) for message in arrival.request.messages]
        has_own_task = parent.line.query not in said and not (match and match.offer.evidence == "quoted_call")
        name = arrival.ids.agent_name or agents.role_in_prompt(arrival.request.system)
        return replace(
            line,
            session_id=parent.line.session_id,
            agent=name or (match and match.offer.name) or _unnamed(arrival),
            turn_index=parent.line.turn_index,
            query=line.query if has_own_task else parent.line.query,
            parent_step_id=parent.step_id,
            user_id=parent.line.user_id,
            skill=line.skill or parent.line.skill,
            openings=(*parent.line.openings[:1], line.openings[-1]),
            guessed=match is not None,
        )

    async def _named_root(self, arrival: _Arrival, line: Line) -> Line:
        """In one session, requests with the same prompt and tools are the same agent."""
        agent_id = short_hash(line.session_id, arrival.maker)
        name = arrival.ids.agent_name or agents.role_in_prompt(arrival.request.system)
        name = name or await self._names.get(agent_id)
        name = name or (agents.FIRST_AGENT if line.turn_index == 0 else _unnamed(arrival))
        await self._names.put(agent_id, name)
        return replace(line, agent_id=agent_id, agent=name)

    def _rename(self, line: Line, name: str) -> Line:
        self._recorder.record(AgentNameRecord(session_id=line.session_id, agent_id=line.agent_id, name=name))
        return replace(line, agent=name)

    async def _labelled(self, arrival: _Arrival, place: Place) -> Place:
        """Apply what the app says of itself in our own headers."""
        inbound, line = arrival.step.inbound, place.line
        user = arrival.step.user or line.user_id
        if name := inbound.label("agent"):
            line = replace(line, agent=name, agent_id=short_hash(line.session_id, name))
        tags = tuple(filter(None, [tag.strip() for tag in (inbound.label("tags") or "").split(",")]))
        if place.previous is None or tags or user != line.user_id:
            now, owner = inbound.arrived_at, inbound.caller.owner
            await self._sessions.label(
                SessionRecord(id=line.session_id, created_at=now, user_id=user, tags=tags, owner=owner)
            )
        return replace(place, line=replace(line, user_id=user))


def _is_another_user(step: Step, link: Link) -> bool:
    return len({step.user, link.line.user_id} - {None}) > 1


def _unnamed(arrival: _Arrival) -> str:
    return f"agent-{short_hash(arrival.maker)[:4]}"
