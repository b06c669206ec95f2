import pytest

from tests.monitors.driving import by_hand
from tests.store.conftest import new_url, postgres, shared_store  # noqa: F401


@pytest.fixture
def watching(start_proxy, monkeypatch):
    """`watching(*monitors, **settings)` gives a proxy that evaluates them only in `evaluate`."""
    by_hand(monkeypatch)
    return lambda *monitors, **settings: start_proxy({"monitors": list(monitors)} | settings)
