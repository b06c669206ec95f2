"""One request, from top to bottom."""

import asyncio
import contextlib
import time
from typing import TYPE_CHECKING

from steptape.proxy.budgets.loop_breaker import LoopBreaker
from steptape.proxy.guards.holds import Holds
from steptape.proxy.guards.service import calls_to_judge, denial
from steptape.proxy.relay.downstream import Downstream
from steptape.proxy.relay.error_replies import error_event, error_response
from steptape.proxy.relay.inbound import AppGoneError, Inbound, header_text
from steptape.proxy.relay.outcome import WITHHELD
from steptape.proxy.relay.settlement import Settlement
from steptape.proxy.relay.step import Step
from steptape.proxy.relay.transfer import Hold, Transfer, source_of
from steptape.proxy.relay.trimming import trim
from steptape.proxy.relay.upstreams import Source
from steptape.tracer.errors import (
    NotFoundError,
    RefusalError,
    SteptapeError,
    UnavailableError,
    UpstreamError,
)
from steptape.tracer.formats.other import OtherReader
from steptape.tracer.formats.registry import path_hint
from steptape.tracer.records import Response

if TYPE_CHECKING:
    from steptape.proxy.services import Services


async def _next_stage() -> None:
    """Let the other requests catch up, so that under load each stage runs for all of them in a row.

    The code of the whole path does not fit in a processor's cache. That of one stage does.
    """
    await asyncio.sleep(0)


class Pipeline:
    def __init__(self, services: "Services") -> None:
        self._services = services
        self._settings = settings = services.settings
        self._faults = services.faults
        self._policy = services.guards.policy
        self._loops = LoopBreaker(settings.loops, services.sessions, services.alerts)
        self._holds = Holds(services.live, services.approvals)
        self._settlement = Settlement(
            services.recorder, services.linker, services.budgets, services.pricer, services.faults
        )

    async def handle(self, inbound: Inbound, app: Downstream) -> None:
        step = Step(inbound)
        await _next_stage()
        step.parse(self._faults)
        await _next_stage()
        with contextlib.suppress(AppGoneError):
            while await self._attempt(step, app):
                step = self._second_try(step)

    async def _attempt(self, step: Step, app: Downstream) -> bool:
        """One model call. Says whether the model is to be told of a denial and asked again."""
        try:
            if not await self._rejoin(step, app):
                await self._call(step, app)
            await _next_stage()
            if step.is_held:
                await self._ask_a_person(step, app)
            if not step.tries_again and not step.aborted:
                await self._answer(step, app)
            return step.tries_again
        finally:
            if step.transfer:
                await step.transfer.close()

    async def _call(self, step: Step, app: Downstream) -> None:
        try:
            await self._place(step, app)
            if step.error:
                raise step.error
            await _next_stage()
            source = await self._recorded(step)
            if source is None:
                await self._admit(step, app)
            await self._number(step)
            await _next_stage()
            async with app.while_connected():
                await self._relay(step, source or await self._forward(step), app)
            await self._judge(step)
            await _next_stage()
        except AppGoneError:
            step.aborted = True
        except Exception as error:
            step.error = self._explained(error)
        finally:
            await self._settlement.settle(step, self._failure(step, app))

    async def _place(self, step: Step, app: Downstream) -> None:
        if not step.denials:
            with self._faults.survived("linking"):
                await self._services.linker.place(step)
        self._label(step, app)
        if step.request or step.pin:
            step.session = await self._services.sessions.state(step.place.session_id)

    async def _recorded(self, step: Step) -> Source | None:
        if not step.inbound.is_replay or step.denials:
            return None
        recorded = await self._services.replays.answer(step)
        if recorded is None:
            return None
        step.replays, step.was_sent = recorded.step, True
        return source_of(recorded.response, step.started_at if recorded.paced else None)

    async def _admit(self, step: Step, app: Downstream) -> None:
        """Everything that may stop a request, or change it, before it goes upstream."""
        services = self._services
        step.upstream = step.upstream or services.upstreams.find(
            step.inbound.upstream_name, step.session.upstreams, step.inbound.route
        )
        await services.guards.check_request(step)
        if step.request and not step.denials:
            await self._loops.check(step)
            with self._faults.survived("editing a request"):
                trim(step, self._settings.context)
                step.ask_usage()
        await services.budgets.reserve(step, app)

    async def _number(self, step: Step) -> None:
        if step.request and not (step.replays and step.replays.step_index is None):
            step.index = step.place.step_index
            if step.index is None:
                with self._faults.survived("linking"):
                    step.index = await self._services.sessions.next_step(step.place, step.session)

    async def _forward(self, step: Step) -> Source:
        inbound, headers = step.inbound, step.inbound.forwarded_headers()
        assert step.upstream
        if step.sent_body is not None:
            headers = [pair for pair in headers if pair[0] != "content-encoding"]
        body = step.sent_body or inbound.encoded_body or inbound.body
        step.was_sent = True
        source = await self._services.upstreams.open(
            step.upstream, inbound.method, step.sent_path, headers, body
        )
        if 300 <= source.status < 400:
            source.headers = tuple(
                (name, inbound.redirect(value, step.upstream.url) if name == "location" else value)
                for name, value in source.headers
            )
        return source

    async def _relay(self, step: Step, source: Source, app: Downstream) -> None:
        inbound, status = step.inbound, source.status
        hint = path_hint(step.upstream.url, inbound.route) if step.upstream and status == 404 else None
        reader = step.wire.reader(status) if step.wire else OtherReader(status, inbound.method, inbound.route)
        hold: Hold = "everything" if hint else self._hold_for(step)
        limit = self._services.max_body
        step.transfer = Transfer(source, reader, app, hold=hold, hide_usage=step.hides_usage, limit=limit)
        try:
            expects_stream = bool(step.request and step.request.stream)
            await step.transfer.run(step.started_at, step.wire, expects_stream=expects_stream)
        finally:
            with self._faults.survived("reading a reply"):
                step.reply = reader.reply()
        if hint:
            raise NotFoundError(f"{step.reply.error or 'Not found.'} Steptape's hint: {hint}")
        if step.denials and app.started and status >= 400:
            raise UpstreamError(step.reply.error or f"The upstream answered HTTP {status}.")

    def _hold_for(self, step: Step) -> Hold:
        if not (self._policy.is_active and step.request) or step.replays:
            return "nothing"
        return "everything" if self._policy.settings.on_deny == "tell_model" else "calls"

    async def _judge(self, step: Step) -> None:
        assert step.transfer
        if self._hold_for(step) == "nothing":
            return
        if step.reply.unreadable and step.transfer.status < 400:
            raise RefusalError(
                "tool", "Steptape could not parse the upstream's reply, so its tool rules cannot check it."
            )
        await self._services.guards.judge_reply(step)
        self._act_on_rulings(step)

    def _act_on_rulings(self, step: Step) -> None:
        assert step.transfer
        tools, actions = self._policy.settings, [ruling.action for ruling in step.rulings]
        if "deny" not in actions:
            if "ask" in actions:
                step.held_until = time.time() + tools.approval_timeout_s
            else:
                step.transfer.release()
        elif tools.on_deny == "tell_model" and step.denials < tools.max_retries and step.reply.message.calls:
            step.tries_again = True
        else:
            number = actions.index("deny")
            said = denial(calls_to_judge(step.reply)[number].full_name, step.rulings[number])
            way_on = "" if step.approvals else " To allow it, change [tools] in steptape.toml."
            raise RefusalError("tool", said + way_on)

    async def _rejoin(self, step: Step, app: Downstream) -> bool:
        """A client that timed out on a held reply picks it up again, without a second model call."""
        if not (self._policy.may_ask and step.request) or step.denials:
            return False
        response = None
        with self._faults.survived("holding"):
            response = await self._holds.rejoin(step)
        if response:
            self._label(step, app)
            await self._relay(step, source_of(response), app)
        return response is not None

    async def _ask_a_person(self, step: Step, app: Downstream) -> None:
        try:
            await self._holds.wait(step, app)
            self._act_on_rulings(step)
        except AppGoneError:
            raise
        except Exception as error:
            step.error, step.held_until = self._explained(error), None
        await self._settlement.release(step, self._failure(step, app))

    def _second_try(self, denied: Step) -> Step:
        assert denied.wire
        step = denied.again(self._faults)
        errors = [
            denial(call.full_name, ruling) if ruling.action == "deny" else f"Not run: {WITHHELD}. Ask again."
            for call, ruling in zip(denied.reply.message.calls, denied.rulings, strict=False)
        ]
        step.rewrite(denied.wire.answer_calls(denied.document(), denied.reply, errors))
        return step

    def _failure(self, step: Step, app: Downstream) -> Response | None:
        """What the app receives in place of the reply. None also where a broken reply is left broken."""
        error, transfer = step.error, step.transfer
        if error is None:
            return None
        if not app.started:
            return error_response(step.shape, error)
        if transfer is None or step.denials:  # all that the app has had is keep-alives
            return Response(200, (("content-type", "text/event-stream"),), error_event(step.shape, error))
        if type(error) is UpstreamError or not transfer.takes_error_event:
            return None
        return transfer.ending_in(error_event(step.shape, error))

    async def _answer(self, step: Step, app: Downstream) -> None:
        failure = self._failure(step, app)
        if step.error and failure and step.transfer and app.started and not step.denials:
            await step.transfer.finish(error_event(step.shape, step.error))
        elif failure:
            await app.write(failure.status, failure.headers, failure.body, last=True)
        elif step.transfer:
            await step.transfer.finish()

    def _label(self, step: Step, app: Downstream) -> None:
        app.labels = (
            ("x-steptape-session", header_text(step.place.session_id)),
            ("x-steptape-step", step.id),
        )

    def _explained(self, error: Exception) -> SteptapeError:
        if isinstance(error, SteptapeError):
            return error
        self._faults.note("the pipeline", error)
        return UnavailableError(
            f"Steptape failed on this request ({type(error).__name__}); its log has more."
        )
