"""The one exit path. Success, error, refusal and disconnect all settle the budget and are recorded here."""

import time

from msgspec.structs import replace

from steptape.proxy.budgets.service import Budgets
from steptape.proxy.faults import Faults
from steptape.proxy.grouping.linker import Linker, keys_of
from steptape.proxy.grouping.replies import stored_form
from steptape.proxy.recorder import Recorder
from steptape.proxy.relay import outcome
from steptape.proxy.relay.step import Step
from steptape.tracer.errors import RefusalError
from steptape.tracer.pricing import Pricer
from steptape.tracer.records import Record, ReleaseRecord, Response, StepStatus


class Settlement:
    def __init__(
        self, recorder: Recorder, linker: Linker, budgets: Budgets, pricer: Pricer, faults: Faults
    ) -> None:
        self._recorder = recorder
        self._linker = linker
        self._budgets = budgets
        self._pricer = pricer
        self._faults = faults

    async def settle(self, step: Step, failure: Response | None) -> None:
        """`failure` is what the app receives in place of the upstream's reply."""
        step.ended_at = time.time()
        status = outcome.status_of(step)
        step.usage = outcome.usage_of(step, status)
        cost = self._cost(step, status)
        with self._faults.survived("recording"):
            calls = outcome.calls_of(step)
            record = outcome.record_of(step, status, calls, cost, failure)
            if step.request and (status == "ok" or step.reply.message.parts):
                step.link, step.link_keys = outcome.link_of(step, calls), keys_of(step)
                link = stored_form(step.link, self._recorder.redactor)
                record = replace(record, link=link, link_keys=tuple(step.link_keys))
            self._record(step, record)
        with self._faults.survived("settling a budget"):
            await self._budgets.settle(step, outcome.is_charged(step, status), cost)
        await self._prepare_for_next(step, status)

    async def release(self, step: Step, failure: Response | None) -> None:
        """A held step, which was settled when its reply came, has been decided."""
        assert step.transfer
        denied = next((ruling for ruling in step.rulings if ruling.action == "deny"), None)
        release = ReleaseRecord(
            step_id=step.id,
            session_id=step.place.session_id,
            verdict="denied" if denied or failure else "allowed",
            reason=denied.reason if denied else None,
            refusal=outcome.refusal_of(step),
            delivered=failure or (None if step.is_withheld else step.transfer.delivered),
            withheld=step.is_withheld,
        )
        self._record(step, release)
        with self._faults.survived("linking"):
            step.link, step.link_keys = outcome.link_of(step, outcome.calls_of(step)), keys_of(step)
        await self._prepare_for_next(step, "ok")

    def _cost(self, step: Step, status: StepStatus) -> float | None:
        if step.replays or status == "refused":
            return 0.0
        if step.usage and step.upstream:
            with self._faults.survived("pricing"):
                return self._pricer.cost(
                    step.usage,
                    model=step.reply.model or step.model,
                    requested_model=step.model,
                    provider=step.upstream.provider,
                    at=step.started_at,
                    api=step.wire.name if step.wire else None,
                    document=None if step.usage.estimated else step.reply.document,
                )
        return None

    def _record(self, step: Step, record: Record) -> None:
        """A provider's error may quote the key, and so may a URL in its headers, or a prompt."""
        texts = [step.inbound.kept_path().encode()]
        if step.transfer and step.credentials:
            reply = step.transfer.received
            texts += [reply.body, " ".join([value for _, value in reply.headers]).encode()]
        masking = step.masking(*texts)
        self._recorder.record(masking.record(record) if masking else record)

    async def _prepare_for_next(self, step: Step, status: StepStatus) -> None:
        """Leave what the app's next request is recognised by, be it a continuation, a retry or a restart."""
        if step.request is None or step.is_withheld:
            return
        with self._faults.survived("linking"):
            if isinstance(step.error, RefusalError):
                await self._linker.repeats.note_refusal(step)
                return
            if step.link:
                await self._linker.file(step, step.link, step.link_keys)
            if step.link and step.link.calls:
                await self._linker.open_calls.file(step, outcome.calls_of(step))
            if status in ("error", "aborted"):
                await self._linker.repeats.note_failure(step)
