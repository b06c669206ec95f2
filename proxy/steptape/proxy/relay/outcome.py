"""What a finished step amounts to: its status, usage, calls, link and record. No I/O."""

from collections.abc import Sequence

from msgspec.structs import replace

from steptape.proxy.grouping.lines import HostedCall, Link, OpenCall
from steptape.proxy.guards.service import calls_to_judge
from steptape.proxy.relay.step import Step
from steptape.tracer import react
from steptape.tracer.conversation import Reasoning, ToolCall, ToolResult, Usage, after_last_reply
from steptape.tracer.errors import RefusalError, RefusalKind, UpstreamError
from steptape.tracer.hashing import call_signature
from steptape.tracer.records import (
    CallRecord,
    Exchange,
    Response,
    ResultRecord,
    StepRecord,
    StepStatus,
    ToolSource,
    Verdict,
)
from steptape.tracer.sizes import message_sizes, tokens_in
from steptape.tracer.skills import skill_loaded_by
from steptape.tracer.tool_errors import is_failure
from steptape.tracer.tool_names import handoff_target, mcp_server_of

WITHHELD = "withheld with another call of the same reply"
_HOSTED_KEPT = 64


def status_of(step: Step) -> StepStatus:
    transfer = step.transfer
    if step.replays and step.replays.status != "ok":
        return step.replays.status
    if not step.was_sent:
        return "aborted" if step.aborted else "refused" if refusal_of(step) else "error"
    if step.aborted and not (transfer and transfer.reader.complete):
        return "aborted"
    failed = isinstance(step.error, UpstreamError) or not transfer or transfer.status >= 400
    return "error" if failed or _problem_of(step) else "ok"


def refusal_of(step: Step) -> RefusalKind | None:
    if isinstance(step.error, RefusalError):
        return step.error.kind
    return step.replays.refusal if step.replays else None


def _problem_of(step: Step) -> str | None:
    """What went wrong inside the reply."""
    reader = step.transfer.reader if step.transfer else None
    if step.reply.error or not (step.request and reader and reader.is_stream) or step.aborted:
        return step.reply.error
    return None if reader.complete or reader.ended else "The stream ended before the reply was complete."


def is_charged(step: Step, status: StepStatus) -> bool:
    """A failure that generated nothing is free, so that it and its retry use up one step."""
    generates = bool(step.request or step.unparsed_generation) and step.was_sent and not step.replays
    return generates and (status != "error" or bool(step.reply.message.parts))


def usage_of(step: Step, status: StepStatus) -> Usage | None:
    """What the provider reported. Where it did not, or not to the end, an estimate that says so."""
    if step.replays:
        return step.replays.usage
    reported = step.reply.usage
    if not (step.request and is_charged(step, status)):
        return reported
    if reported and step.transfer and step.transfer.reader.complete and reported.total_tokens:
        return reported
    reported = reported or Usage()
    written = tokens_in(sum(message_sizes([step.reply.message])))
    return replace(
        reported,
        input_tokens=reported.input_tokens or step.estimated_input_tokens,
        output_tokens=max(reported.output_tokens or 0, written),
        estimated=True,
    )


def calls_of(step: Step) -> list[ToolCall]:
    """In the order of their positions."""
    message = step.reply.message
    calls = [part for part in message.parts if type(part) is ToolCall]
    if any(ruling.action != "allow" for ruling in step.rulings):
        return [*calls, *step.reply.other_calls]
    return calls if message.calls or not step.request else [*calls, *react.read_calls(message.text)]


def link_of(step: Step, calls: Sequence[ToolCall]) -> Link:
    line, usage = step.place.line, step.usage
    if skill := _skill_of(calls):
        line = replace(line, skill=skill)
    said = sum(message_sizes([step.reply.message]))
    return Link(
        step_id=step.id,
        line=line,
        ended_at=step.ended_at,
        calls=tuple(
            [
                OpenCall(
                    position,
                    call.id,
                    call.name,
                    call_signature(call),
                    call.inferred,
                    handoff_target(call.name, call.arguments),
                )
                for position, call in enumerate(calls)
                if not call.by_provider
            ]
        ),
        hosted=tuple(_pair_hosted(step, calls)[1]),
        sizes=replace(step.sizes, history=step.sizes.history + said),
        tokens=usage.total_tokens - (usage.reasoning_tokens or 0) if usage else 0,
        step_index=step.index,
    )


def record_of(
    step: Step, status: StepStatus, calls: Sequence[ToolCall], cost: float | None, failure: Response | None
) -> StepRecord:
    """`failure` is what the app receives in place of the upstream's reply."""
    place, line, transfer, usage = step.place, step.place.line, step.transfer, step.usage
    is_model, input_tokens = step.request is not None, usage.input_tokens if usage else None
    added = after_last_reply(step.request.messages) if step.request else ()
    return StepRecord(
        id=step.id,
        session_id=line.session_id,
        kind="model" if is_model else "other",
        status=status,
        started_at=step.started_at,
        step_index=step.index,
        turn_index=line.turn_index if is_model else None,
        agent_id=line.agent_id if is_model else None,
        agent=line.agent if is_model else None,
        parent_step_id=line.parent_step_id,
        previous_step_id=place.previous.step_id if place.previous else None,
        linked_by=place.linked_by,
        link_inferred=place.inferred,
        api=step.wire.name if step.wire else "other",
        upstream=step.inbound.upstream_name,
        model=step.reply.model or step.model,
        requested_model=step.model if step.reply.model not in (None, step.model) else None,
        reply_id=step.reply.id,
        finish_reason=step.reply.finish_reason,
        query=line.query,
        new_input=place.new_input,
        new_media=sum([len(message.media) for message in added]),
        text=step.reply.message.text if is_model and transfer and transfer.status < 400 else None,
        reasoning=_reasoning_of(step, calls),
        http_status=failure.status if failure else transfer.status if transfer else None,
        error=str(step.error) if step.error else _problem_of(step),
        refusal=refusal_of(step),
        latency_ms=round((step.ended_at - step.started_at) * 1000, 3),
        first_token_ms=transfer.first_token_ms if transfer and transfer.reader.is_stream else None,
        usage=usage,
        cost_usd=cost,
        charged=is_charged(step, status),
        replayed=step.replays is not None,
        context=step.sizes.split(input_tokens) if is_model and input_tokens else None,
        trimmed_tokens=step.trimmed_tokens,
        prompt_hash=f"{(line.system_hash ^ line.tools_hash) % 2**64:016x}" if is_model else None,
        skill=_skill_of(calls) or line.skill,
        user_id=line.user_id,
        key_hash=step.key_hash,
        traceparent=step.inbound.header.get("traceparent"),
        held_until=step.held_until,
        calls=tuple([_call_record(step, call) for call in calls]),
        results=(*place.results, *_pair_hosted(step, calls)[0]),
        exchange=_exchange_of(step, failure),
    )


def _exchange_of(step: Step, failure: Response | None) -> Exchange:
    inbound, transfer = step.inbound, step.transfer
    return Exchange(
        method=inbound.method,
        path=inbound.kept_path(),
        headers=inbound.kept_headers(),
        body=inbound.body,
        sent_body=step.sent_body if step.was_sent else None,
        response=transfer.received if transfer else None,
        delivered=failure or (transfer.delivered if transfer and not step.is_withheld else None),
        withheld=step.is_withheld,
    )


def _skill_of(calls: Sequence[ToolCall]) -> str | None:
    return next(filter(None, map(skill_loaded_by, reversed(calls))), None)


def _reasoning_of(step: Step, calls: Sequence[ToolCall]) -> str | None:
    message = step.reply.message
    shown = "\n\n".join([part.text for part in message.parts if type(part) is Reasoning and part.text])
    return shown or (react.read_thought(message.text) if any(call.inferred for call in calls) else None)


def _call_record(step: Step, call: ToolCall) -> CallRecord:
    skill, server = skill_loaded_by(call), mcp_server_of(call)
    source: ToolSource = "provider" if call.by_provider else "skill" if skill else "mcp" if server else "app"
    verdict: Verdict = "allowed"
    reason = None
    if not call.by_provider and any(ruling.action != "allow" for ruling in step.rulings):
        ruling = step.rulings[calls_to_judge(step.reply).index(call)]
        verdict = "held" if step.is_held else "denied"
        reason = ruling.reason if ruling.action == ("ask" if step.is_held else "deny") else WITHHELD
    return CallRecord(
        call_id=call.id,
        name=call.name,
        arguments=call.arguments,
        source=source,
        server=skill or server,
        inferred=call.inferred,
        verdict=verdict,
        reason=reason,
    )


def _pair_hosted(step: Step, calls: Sequence[ToolCall]) -> tuple[list[ResultRecord], list[HostedCall]]:
    """The results that the reply gives for calls that the provider runs, and the calls still without one."""
    waiting = [HostedCall(step.id, at, call.id) for at, call in enumerate(calls) if call.by_provider]
    if (previous := step.place.previous) and previous.line.turn_index == step.place.line.turn_index:
        waiting += [call for call in previous.hosted[:_HOSTED_KEPT] if call.id]
    results = []
    for part in step.reply.message.parts if waiting else ():
        if type(part) is ToolResult and (call := next((it for it in waiting if it.id == part.call_id), None)):
            waiting.remove(call)
            failed = is_failure(part)
            results.append(
                ResultRecord(step_id=call.step_id, position=call.position, text=part.text, is_error=failed)
            )
    return results, waiting
