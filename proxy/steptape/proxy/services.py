"""The parts of a running proxy, put together."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from steptape.proxy.alerts.service import Alerts
from steptape.proxy.alerts.targets import targets_from
from steptape.proxy.budgets.service import Budgets
from steptape.proxy.faults import Faults
from steptape.proxy.grouping.linker import Linker
from steptape.proxy.guards.approvals import Approvals
from steptape.proxy.guards.service import Guards
from steptape.proxy.live.base import LiveState
from steptape.proxy.live.memory import MemoryLiveState
from steptape.proxy.recorder import Recorder
from steptape.proxy.relay.pipeline import Pipeline
from steptape.proxy.relay.upstreams import Upstreams
from steptape.proxy.replay.service import Replays
from steptape.proxy.serving.access import Access
from steptape.proxy.sessions import DAY_S, Sessions
from steptape.proxy.settings import Settings
from steptape.proxy.tools.routes import tool_routes
from steptape.tracer.errors import ConfigError
from steptape.tracer.masking.redactor import Redactor
from steptape.tracer.pricing import Pricer, Rates
from steptape.tracer.store.base import Store
from steptape.tracer.store.opening import open_store
from steptape.tracer.store.writer import FLUSH_SECONDS
from steptape.tracer.telemetry.exporting import start_export
from steptape.tracer.telemetry.tally import Tally

_RETENTION_SWEEP_S = 3600


class Services:
    def __init__(self, settings: Settings, base_url: str, store: Store, live: LiveState) -> None:
        self.settings, self.store, self.live = settings, store, live
        self.max_body = int(settings.limits.max_body_mb * 2**20)
        self.faults = faults = Faults()
        self.access = Access(settings)
        self.upstreams = Upstreams(settings)
        self.pricer = Pricer({model: Rates(**price.model_dump()) for model, price in settings.prices.items()})
        redactor = Redactor(settings.redact.patterns, settings.redact.keep_content)
        self.recorder = recorder = Recorder(store, redactor, faults)
        self.tally = Tally()
        self.export = start_export(store, faults.note, settings.limits.trace_quiet_s, bool(settings.team))
        recorder.observers += [each.observe for each in (self.tally, self.export) if each]
        self.sessions = Sessions(store, live, recorder)
        self.linker = Linker(live, recorder, self.sessions)
        targets = targets_from(settings, self.upstreams)
        self.alerts = Alerts(targets, settings.public_url or base_url, live, recorder, faults)
        self.budgets = Budgets(settings, live, recorder, self.sessions, self.alerts, self.pricer)
        self.approvals = Approvals(settings.tools.approval_timeout_s, store, live, recorder, self.alerts)
        self.guards = Guards(settings, live, recorder, self.approvals, self.alerts)
        self.replays = Replays(self)
        self.pipeline = Pipeline(self)
        self.stopping = asyncio.Event()
        self.tool_routes = tool_routes(self)

    async def wait_for_team(self) -> None:
        """Before taking a session as whole: its latest steps may be in other proxies' journals."""
        if self.settings.team:
            await asyncio.sleep(2 * FLUSH_SECONDS)


@contextlib.asynccontextmanager
async def open_services(settings: Settings, base_url: str) -> AsyncIterator[Services]:
    """`base_url` is where this server listens, for the links in alerts."""
    async with contextlib.AsyncExitStack() as stack:
        store = open_store(
            settings.data, settings.team.database.get_secret_value() if settings.team else None
        )
        stack.callback(store.close)
        live = await _open_live_state(settings)
        stack.push_async_callback(live.close)
        services = Services(settings, base_url, store, live)
        if services.export:
            stack.push_async_callback(asyncio.to_thread, services.export.close)
        stack.push_async_callback(services.upstreams.close)
        stack.push_async_callback(services.alerts.close)
        stack.callback(asyncio.create_task(_do_chores(services)).cancel)
        yield services


async def _open_live_state(settings: Settings) -> LiveState:
    if settings.team is None:
        return MemoryLiveState()
    try:
        from steptape.proxy.live.valkey.state import ValkeyLiveState
    except ImportError as error:
        raise ConfigError(f"Valkey needs the team extra: pip install 'steptape[team]' ({error})") from None
    return await ValkeyLiveState(settings.team.valkey.get_secret_value()).start()


async def _do_chores(services: Services) -> None:
    await _apply_retention(services)  # First, so that no expired session's queued alert goes out.
    await asyncio.gather(services.alerts.keep_retrying(), _keep_applying_retention(services))


async def _keep_applying_retention(services: Services) -> None:
    while days := services.settings.retention_days:
        await asyncio.sleep(min(_RETENTION_SWEEP_S, max(1, days * DAY_S)))
        await _apply_retention(services)


async def _apply_retention(services: Services) -> None:
    if days := services.settings.retention_days:
        with services.faults.survived("applying retention_days"):
            await services.sessions.delete_before(time.time() - days * DAY_S)
