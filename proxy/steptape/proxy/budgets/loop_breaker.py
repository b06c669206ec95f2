"""Acts on a loop: one alert, and when told to, a refusal that lasts until the next user query."""

from steptape.proxy.alerts.service import Alerts
from steptape.proxy.relay.step import Step
from steptape.proxy.sessions import Sessions
from steptape.proxy.settings import Loops
from steptape.tracer.errors import RefusalError
from steptape.tracer.loops import find_loop


class LoopBreaker:
    def __init__(self, settings: Loops, sessions: Sessions, alerts: Alerts) -> None:
        self._settings = settings
        self._sessions = sessions
        self._alerts = alerts

    async def check(self, step: Step) -> None:
        line, settings = step.place.line, self._settings
        cause = f"loop:{line.turn_index}"
        if message := step.session.stops.get(cause):
            raise RefusalError("loop", message)
        tools = [call.name for call in step.place.previous.calls] if step.place.previous else []
        loop = find_loop(line.streaks, tools, settings.max_repeats, settings.max_tool_errors)
        if loop is None:
            return
        message = f"Steptape found a loop: {loop.description} ({loop.setting} under [loops])."
        if settings.action == "block":
            message += " To go on, send a new user query, or raise that setting."
        await self._alerts.once(f"{line.session_id}:{cause}", "loop", loop.setting, line.session_id, message)
        if settings.action == "block":
            await self._sessions.stick(line.session_id, cause, message)
            raise RefusalError("loop", message)
