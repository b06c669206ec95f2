import itertools
from contextlib import ExitStack, closing

import pytest

from steptape.tracer.store.opening import open_store
from tests.support.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["duckdb", "postgresql"])
def new_url(request):
    return request.getfixturevalue("postgres").new_database if request.param == "postgresql" else lambda: None


@pytest.fixture
def url(new_url):
    return new_url()


@pytest.fixture
def opened(tmp_path):
    """`opened(url, folder)` gives a store that is closed after the test. The folder defaults to a new one."""
    folders = (tmp_path / f"store-{number}" for number in itertools.count())
    with ExitStack() as stores:
        yield lambda url=None, folder=None: stores.enter_context(
            closing(open_store(folder or next(folders), url))
        )


@pytest.fixture(scope="module")
def shared_store(new_url, tmp_path_factory):
    with closing(open_store(tmp_path_factory.mktemp("store"), new_url())) as store:
        yield store


@pytest.fixture
def store(opened, url, tmp_path):
    return opened(url, tmp_path / "data")
