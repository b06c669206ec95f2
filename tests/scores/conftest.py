import pytest

from tests.store.conftest import new_url, opened, postgres, shared_store, store, url  # noqa: F401
from tests.support import Provider, Proxy

ROLES = {"shop": "app", "blog": "app", "vera": "viewer", "abe": "approver", "root": "admin"}
TOKENS = {"tokens": [{"name": name, "token": f"{name}-token", "role": role} for name, role in ROLES.items()]}


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    """It has tokens. Each test looks only at the sessions that it made."""
    with Provider() as provider, Proxy(tmp_path_factory.mktemp("scores"), provider, TOKENS) as proxy:
        yield proxy
