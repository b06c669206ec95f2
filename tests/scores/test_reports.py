import pytest

from steptape.tracer.records import SessionRecord
from steptape.tracer.store.reports import scores, sessions
from steptape.tracer.store.reports.fetching import Period
from steptape.tracer.store.reports.sessions import SessionQuery
from tests.scores.giving import scored
from tests.support.records import step


@pytest.fixture(scope="module")
def store(shared_store):
    shared_store.append(
        step("a1", "a", started_at=1000, model="big", tags=("eu", "beta"), user_id="ann"),
        step("a2", "a", started_at=1150, model="big"),
        step("a3", "a", started_at=1160, model="small"),
        step("b1", "b", started_at=1010, model="big", tags=("eu",)),
        step("c1", "c", started_at=1120, model="tiny"),
        step("unscored1", "unscored", started_at=1130, model="big"),
        SessionRecord(id="tried", created_at=1020, experiment="x1"),
        step("tried1", "tried", started_at=1020, model="big", experiment="x1"),
        SessionRecord(id="fork", created_at=1030, replay_of="a", forked_at=0),
        step("fork1", "fork", started_at=1030, model="big"),
        *[scored("a", 9), scored("a", 1), scored("b", -2), scored("c", 0.1), scored("b", 7, "tone")],
        *[scored("tried", 50), scored("tried", 1, "check"), scored("fork", 60)],
    )
    return shared_store


@pytest.mark.parametrize(
    ("asked", "listed"),
    [
        ({}, "unscored c fork b a"),
        ({"sort": "score"}, "fork a c b unscored"),
        ({"sort": "score", "descending": False}, "b c a fork unscored"),
        ({"sort": "score", "score": "tone", "filters": {"model": "big"}}, "b unscored fork a"),
        ({"at_least": {"score": 0.1}, "at_most": {"score": 1, "steps": 5}}, "c a"),
        ({"at_most": {"score": -1}}, "b"),
        ({"filters": {"score": "tone"}}, "b"),
        ({"experiment": "x1", "at_least": {"score": 2}}, "tried"),
        ({"experiment": "any"}, "tried"),
        ({"experiment": "x2"}, ""),
    ],
)
def test_the_list_sorts_and_filters_by_a_score_and_leaves_experiments_out(store, asked, listed):
    rows, total = sessions.find_sessions(store, SessionQuery(**{"score": "good"} | asked))
    assert ([row.id for row in rows], total) == (listed.split(), len(listed.split()))


def test_an_experiments_names_are_offered_only_for_its_sessions(store):
    assert scores.names(store) == sessions.score_names(store, "") == ["good", "tone"]
    assert sessions.score_names(store, "x1") == ["check", "good"]


@pytest.mark.parametrize(
    ("grouping", "groups", "means"),
    [
        ("model", ["big"], {(0, "big"): (2, -0.5), (1, None): (2, 0.55)}),
        ("tag", ["eu", "beta", ""], {(0, "eu"): (2, -0.5), (0, "beta"): (1, 1), (1, ""): (2, 0.55)}),
        ("user", ["ann"], {(0, "ann"): (1, 1), (0, None): (1, -2), (1, None): (2, 0.55)}),
        ("agent", [""], {(0, ""): (2, -0.5), (1, ""): (1, 0.1)}),
        ("prompt", [], {(0, None): (2, -0.5), (1, None): (1, 0.1)}),
    ],
)
def test_the_chart_counts_each_production_session_once_in_a_group(store, grouping, groups, means):
    found = scores.over_time(store, "good", Period(), range(1000, 1200, 100), grouping, groups)
    assert {(it.bucket, it.name): (it.sessions, it.value) for it in found} == means
