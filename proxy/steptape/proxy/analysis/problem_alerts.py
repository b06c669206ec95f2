"""Alerts for new and reopened problems."""

from steptape.proxy.alerts.service import Alerts
from steptape.proxy.settings import Settings
from steptape.proxy.store_reader import StoreReader


class ProblemAlerts:
    def __init__(self, settings: Settings, alerts: Alerts, reader: StoreReader) -> None:
        pass
