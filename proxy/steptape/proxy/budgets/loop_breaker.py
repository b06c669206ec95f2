"""Acts on a loop: one alert, and when told to, a refusal that lasts until the next user query."""

from steptape.proxy.alerts.service import Alerts
from steptape.proxy.sessions.service import Sessions
from steptape.proxy.settings import Loops
from steptape.proxy.values.placement import Place
from steptape.proxy.values.session_state import SessionState
from steptape.tracer.errors import RefusalError
from steptape.tracer.loops import find_loop


class LoopBreaker:
    def __init__(self, settings: Loops, sessions: Sessions, alerts: Alerts) -> None:
        self._settings = settings
        self._sessions = sessions
        self._alerts = alerts

    async def check(self, place: Place, state: SessionState) -> None:
        context, settings = place.context, self._settings
        cause = f"loop:{context.turn_index}"
        if message := state.refusals.get(cause):
            raise RefusalError("loop", message)
        tools = [call.name for call in place.previous.calls] if place.previous else []
        loop = find_loop(context.streaks, tools, settings.max_repeats, settings.max_tool_errors)
        if loop is None:
            return
        message = f"Steptape found a loop: {loop.description} ({loop.setting} under [loops])."
        if settings.action == "block":
            message += " To go on, send a new user query, or raise that setting."
        await self._alerts.once(
            f"{context.session_id}:{cause}", "loop", loop.setting, context.session_id, message
        )
        if settings.action == "block":
            await self._sessions.persist_refusal(place, cause, message)
            raise RefusalError("loop", message)
