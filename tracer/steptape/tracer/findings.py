"""The few steps of a session that a person should look at first."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct, structs

from steptape.tracer.jsontext import canonical
from steptape.tracer.loops import result_fingerprint
from steptape.tracer.records import CallRecord, ResultRecord, StepRecord
from steptape.tracer.sizes import text_size, tokens_in

FindingKind = Literal["error", "denied", "stopped", "repeats", "context", "slow_tool", "cache"]
Results = Mapping[tuple[str, int], ResultRecord]

MIN_REPEATS = 3
MIN_CONTEXT_GROWTH = 1000
MIN_SLOW_MS = 100


class Finding(Struct, frozen=True):
    kind: FindingKind
    step_id: str
    subject: str
    """The tool's name, or what went wrong."""
    amount: float | None = None
    """Repeats, tokens added, milliseconds, or cached tokens lost."""
    estimated: bool = False


class _Call(Struct, frozen=True):
    step: StepRecord
    call: CallRecord
    result: ResultRecord | None


def results_by_call(steps: Sequence[StepRecord]) -> Results:
    """One result for each step id and position: the text that the model saw, with any exact measurement."""
    merged: dict[tuple[str, int], ResultRecord] = {}
    for result in (result for step in steps for result in step.results):
        key = result.step_id, result.position
        merged[key] = _merge(merged[key], result) if key in merged else result
    return merged


def _merge(earlier: ResultRecord, later: ResultRecord) -> ResultRecord:
    if earlier.exact == later.exact:
        return earlier
    measured, seen = (earlier, later) if earlier.exact else (later, earlier)
    if measured.is_error:
        return measured
    return structs.replace(measured, text=seen.text, is_error=seen.is_error)


def find(steps: Sequence[StepRecord]) -> list[Finding]:
    """At most one finding of each kind, the gravest kinds first."""
    results = results_by_call(steps)
    calls = [
        _Call(step, call, results.get((step.id, position)))
        for step in steps
        for position, call in enumerate(step.calls)
    ]
    found = (
        next(_errors(steps, results), None),
        next(_denials(calls), None),
        next(_stops(steps), None),
        _largest(_repeats(calls)),
        _largest(_context_jumps(steps)),
        _largest(_cache_breaks(steps)),
        _largest(_slow_tools(calls)),
    )
    return [finding for finding in found if finding]


def _largest(findings: Iterator[Finding]) -> Finding | None:
    return max(findings, key=lambda finding: finding.amount or 0, default=None)


def _errors(steps: Sequence[StepRecord], results: Results) -> Iterator[Finding]:
    for step in steps:
        if step.status in ("error", "aborted") and step.kind == "model":
            cause = "The app hung up" if step.status == "aborted" else f"HTTP {step.http_status}"
            yield Finding("error", step.id, step.error or cause)
        for position, call in enumerate(step.calls):
            result = results.get((step.id, position))
            if result and result.is_error and not result.denied and call.verdict == "allowed":
                yield Finding("error", step.id, f"{call.name}: {result.text}")


def _denials(calls: Sequence[_Call]) -> Iterator[Finding]:
    for one in calls:
        if one.call.verdict == "denied" or (one.result and one.result.denied):
            yield Finding("denied", one.step.id, one.call.name)


def _stops(steps: Sequence[StepRecord]) -> Iterator[Finding]:
    for step in steps:
        denied = any(call.verdict == "denied" for call in step.calls) or any(r.denied for r in step.results)
        if step.refusal and not denied:
            yield Finding("stopped", step.id, step.error or step.refusal)


def _repeats(calls: Sequence[_Call]) -> Iterator[Finding]:
    """A poll whose result changes is no repeat, and nor is a call made again for a new query."""
    asked: defaultdict[object, list[tuple[_Call, str]]] = defaultdict(list)
    for one in calls:
        if one.result:
            place = one.step.agent_id, one.step.turn_index
            asked[place, one.call.name, canonical(one.call.arguments)].append((one, one.result.text))
    for answers in asked.values():
        if len(answers) < MIN_REPEATS:  # as for most calls, whose results then need no search
            continue
        same: defaultdict[int, list[_Call]] = defaultdict(list)
        for one, text in answers:
            same[result_fingerprint(text)].append(one)
        for group in same.values():
            if len(group) >= MIN_REPEATS:
                yield Finding("repeats", group[1].step.id, group[1].call.name, len(group))


def _continuations(steps: Sequence[StepRecord]) -> Iterator[tuple[StepRecord, StepRecord]]:
    by_id = {step.id: step for step in steps}
    for step in steps:
        if before := by_id.get(step.previous_step_id or ""):
            yield before, step


def _context_jumps(steps: Sequence[StepRecord]) -> Iterator[Finding]:
    """The input grew by half or more, and one result explains most of that."""
    for before, step in _continuations(steps):
        old, new = (one.usage and one.usage.input_tokens for one in (before, step))
        results = [result for result in step.results if result.step_id == before.id]
        if not (old and new and results) or new - old < max(MIN_CONTEXT_GROWTH, old / 2):
            continue
        largest = max(results, key=lambda result: len(result.text))
        tokens = min(tokens_in(text_size(largest.text)), new - old)
        if tokens >= (new - old) / 3 and largest.position < len(before.calls):
            yield Finding("context", before.id, before.calls[largest.position].name, tokens, estimated=True)


def _cache_breaks(steps: Sequence[StepRecord]) -> Iterator[Finding]:
    for before, step in _continuations(steps):
        if before.prompt_hash != step.prompt_hash and before.usage and step.usage:
            cached = (before.usage.cache_read_tokens or 0) + (before.usage.cache_write_tokens or 0)
            lost = cached - (step.usage.cache_read_tokens or 0)
            if lost > 0 and before.model == step.model:
                yield Finding("cache", step.id, "the prompt or tools changed", lost)


def _slow_tools(calls: Sequence[_Call]) -> Iterator[Finding]:
    for one in calls:
        if one.result and (one.result.latency_ms or 0) >= MIN_SLOW_MS:
            yield Finding(
                "slow_tool", one.step.id, one.call.name, one.result.latency_ms, not one.result.exact
            )
