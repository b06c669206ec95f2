"""Evaluates the monitors."""

from steptape.proxy.alerts.service import Alerts
from steptape.proxy.faults import Faults
from steptape.proxy.live.durable import Facts
from steptape.proxy.settings import Settings


class Monitors:
    def __init__(self, settings: Settings, facts: Facts, alerts: Alerts, faults: Faults) -> None:
        pass

    async def keep_watching(self, *, on_demand: bool) -> None:
        pass
