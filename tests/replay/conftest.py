import pytest

from tests.support import Provider, Proxy, weather


@pytest.fixture(scope="session")
def _replay_server(tmp_path_factory):
    with Provider() as provider, Proxy(tmp_path_factory.mktemp("replay"), provider) as proxy:
        yield proxy


@pytest.fixture
def shared(_replay_server):
    """One proxy for all tests that need no settings of their own. Its provider runs the weather script."""
    _replay_server.provider.script = weather.SCRIPT
    _replay_server.provider.requests.clear()
    return _replay_server
