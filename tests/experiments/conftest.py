import pytest

from tests.support import Provider, Proxy

CONFIG = """
[prices.shop-model]
input = 1000
output = 1000

[[budgets]]
per = "user"
window = "day"
max_cost_usd = 100
"""


@pytest.fixture(scope="package")
def _served(tmp_path_factory):
    with Provider() as provider, Proxy(tmp_path_factory.mktemp("experiments"), provider, CONFIG) as proxy:
        yield proxy


@pytest.fixture
def served(_served):
    """Each test looks only at the sessions that it made."""
    _served.provider.requests.clear()
    return _served
