import pytest

from tests.telemetry.collector import Collector


@pytest.fixture
def collector(monkeypatch):
    """Ask for it before any proxy starts: it sets the variables that turn export on."""
    collector = Collector()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    yield collector
    collector.close()
