import pytest

from steptape.dashboard import recorded, units
from steptape.dashboard.markup import Node
from steptape.dashboard.pages.compare import marked_differences
from steptape.dashboard.pages.transcript import Transcript
from steptape.dashboard.run import Run
from tests.support.records import step


def text_of(child):
    if isinstance(child, Node):
        child = child.children
    return child if isinstance(child, str) else "".join(map(text_of, child or ()))


@pytest.mark.parametrize(
    ("show", "value", "expected"),
    [
        (units.money, None, "–"),
        (units.money, 0, "$0.00"),
        (units.money, 0.5, "$0.50"),
        (units.money, 0.99996, "$1.00"),
        (units.money, 0.000000123456, "$0.000000123"),
        (units.money, 1234.567, "$1,234.57"),
        (units.count, 99_999, "99,999"),
        (units.count, 999_999, "1.00M"),
        (units.duration, 0.2, "<1 ms"),
        (units.duration, 999.7, "1.0 s"),
        (units.duration, 59_990, "1m 00s"),
        (units.duration, 7_260_000, "2h 01m"),
    ],
)
def test_figures(show, value, expected):
    assert show(value) == expected


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ('{"to": "a@example.com", "to": "b@example.com"}', ["a@example.com", "b@example.com"]),
        ('{"n": 12345678901234567890123, "x": 1.10}', ["12345678901234567890123", "1.10"]),
        ('{"city": "\\u5317\\u4eac \\ud83d"}', ["北京"]),
        ('["\\u5317\\u4eac"]', ["北京"]),
        ('{"file": "a\\u202egpj.exe"}', ["a\\u202egpj.exe"]),
        ('{"cut": "sho', ['{"cut": "sho']),
        ("[" * 5000, ["[[["]),
    ],
)
def test_arguments_are_shown_as_they_were_written(arguments, shown):
    text = text_of(recorded.data(arguments))
    assert [piece for piece in shown if piece in text] == shown


def test_a_result_is_shown_without_a_wrapper_that_holds_nothing_else():
    assert text_of(recorded.result('{"result": "two\\nlines"}')) == "two\nlines"
    assert text_of(recorded.result('{"result": 1, "more": 2}')) == "result1more2"


def test_a_difference_deep_in_a_long_text_is_shown():
    start = "same words " * 5000
    before, after = marked_differences(start + "今天晴", start + "今天雨")
    assert [(one.tag, text_of(one)) for one in (before[-1], after[-1])] == [("del", "晴"), ("ins", "雨")]
    assert len(text_of(before)) < 1000


def test_a_long_chain_of_handoffs_is_not_nested():
    steps = [step(str(n), agent_id=str(n), parent_step_id=str(n - 1), step_index=n) for n in range(1200)]
    [thread] = Transcript(Run("s", steps)).draw().children
    assert [node.tag for node in thread] == ["Step"] + ["details"] * 1199
