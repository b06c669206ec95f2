"""Each step keeps the tags of its own request, and a session has them all."""

import pytest

from tests.grouping.apps import App, column, session_of
from tests.support import APIS, Call, Say


@pytest.mark.parametrize("api", APIS)
def test_a_sessions_tags_are_the_union_of_its_steps(proxy, topic, api):
    app = App(proxy, api)
    for turn, app.tags in enumerate(["search", "review, urgent", None, "search"]):
        app.ask(f"Question {turn}?", f"Answer {turn} of {topic}.")
    assert sorted(session_of(proxy, app.session)["tags"]) == ["review", "search", "urgent"]
    assert column(proxy, "tags", app.session) == [["search"], ["review", "urgent"], [], ["search"]]


def test_a_sub_agents_tags_are_its_own(proxy, topic):
    parent, task = App(proxy, tags="plan"), f"Compare the prices of {topic} and its rivals"
    parent.ask("Write a report.", Call("delegate", {"task": task}))
    App(proxy, system="Do research.", tags="research").ask(task)
    assert sorted(session_of(proxy, parent.session)["tags"]) == ["plan", "research"]
    assert column(proxy, "tags", parent.session) == [["plan"], ["research"]]


def test_a_retry_has_the_tags_that_it_was_sent_with(proxy, topic):
    app = App(proxy, tags="first-try")
    app.ask(f"Is {topic} open?", Say("Overloaded.", status=529))
    app.tags = "second-try"
    app.send()
    assert sorted(session_of(proxy, app.session)["tags"]) == ["first-try", "second-try"]
    assert column(proxy, "tags", app.session) == [["first-try"], ["second-try"]]
