import pytest
from playwright.sync_api import expect

from steptape.cli.serving import dashboard
from steptape.proxy.config import load_settings
from steptape.proxy.serving.server import Server
from tests.support.records import start, step


@pytest.fixture
def own_server(tmp_path):
    """In this process, so that the test can reach its store."""
    (tmp_path / "steptape.toml").touch()
    server = Server(load_settings({"data": tmp_path, "port": 0}, tmp_path / "steptape.toml"), dashboard)
    server.start()
    yield server
    server.stop()


def test_a_session_shows_from_the_start_of_its_first_call(own_server, watched_page):
    store, page = own_server.services.store, watched_page(own_server.url)
    store.begin(start("1", "begun", query="Still thinking?"))
    page.goto(f"{own_server.url}/ui/")
    expect(page.locator("tbody tr")).to_contain_text("running", ignore_case=True)
    page.get_by_text("Still thinking?").click()
    expect(page.get_by_text("No steps yet")).to_be_visible()
    store.append(step("1", "begun", step_index=0, turn_index=0, text="Not any more."))
    expect(page.locator(".transcript")).to_contain_text("Not any more.")
