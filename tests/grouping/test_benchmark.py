"""The grouping benchmark can fail, and passes on a few real runs."""

import asyncio

import pytest

from benchmarks import grouping, rewrites
from benchmarks.grouping import Score

needs_runs = pytest.mark.skipif(
    not grouping.RUNS_FILE.exists(), reason="the recorded runs are not beside the repository"
)


def test_a_split_run_is_not_whole_and_both_runs_in_a_shared_session_are_mixed():
    assert Score.of([{"a"}, {"b", "c"}, {"d"}, {"d"}, {"c"}]) == Score(runs=5, whole=4, mixed=4)


@pytest.mark.parametrize(
    ("whole", "mixed", "if_named", "if_unnamed"),
    [
        (200, 0, True, True),
        (199, 0, False, True),
        (200, 2, False, True),
        (196, 4, False, True),
        (195, 0, False, False),
        (200, 5, False, False),
    ],
)
def test_the_target_allows_no_miss_with_names_and_two_percent_without(whole, mixed, if_named, if_unnamed):
    score = Score(200, whole, mixed)
    assert (score.meets_target(named=True), score.meets_target(named=False)) == (if_named, if_unnamed)


def test_runs_that_send_no_history_are_scored_as_split(monkeypatch):
    monkeypatch.setitem(rewrites.REWRITES, "closing", lambda messages, _: [messages[0], messages[-1]])
    said = [("system", "Help."), ("user", "A?"), ("assistant", "B."), ("user", "C?"), ("assistant", "D.")]
    run = [{"role": role, "content": text} for role, text in said]
    assert asyncio.run(grouping.score([run], "closing", named=False)) == Score(runs=1, whole=0, mixed=0)


@needs_runs
def test_real_runs_stay_whole_and_apart_under_every_rewrite_at_once():
    # Of different tasks: once summarised, two trials of one task can send the very same step.
    runs = grouping.load_runs(order="task")[::23]
    assert asyncio.run(grouping.score(runs, "all+numbered-ids", named=True)) == Score(
        runs=9, whole=9, mixed=0
    )
