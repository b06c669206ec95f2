import pytest

from steptape.proxy.config import load_settings
from steptape.tracer.errors import ConfigError

RATE = 'metric = "error_rate"\n'


def load(tmp_path, text):
    (tmp_path / "steptape.toml").write_text(text)
    return load_settings({}, tmp_path / "steptape.toml").monitors


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RATE, "monitors[0] needs one of above, below and times_usual."),
        (RATE + "above = 0.2\ntimes_usual = 2", "monitors[0] has above and times_usual, but takes only one"),
        ("above = 1", "monitors[0].metric is missing."),
        ('metric = "errors"\nabove = 0.1', "metric is not a metric. Did you mean error_rate?"),
        ('metric = "latency"\nabove = 1', "Did you mean latency_p95_ms?"),
        ('metric = "cost"\nabove = 1', "Did you mean cost_usd?"),
        ('metric = "scores:x"\nbelow = 1', "Did you mean score:NAME?"),
        ('metric = "helpful"\nbelow = 1', "latency_p95_ms and score:NAME."),
        ('metric = "score: "\nbelow = 1', "metric needs the score's name"),
        (RATE + "above = 20", "has above outside 0 to 1, but error_rate is a share: write 0.2 for 20%."),
        (RATE + 'above = "20%"', "above must be a valid number"),
        (RATE + "above = 1", "could never fire, as error_rate is never above 1."),
        (RATE + "above = true", "above cannot be true or false."),
        ('metric = "cost_usd"\nbelow = 0', "could never fire, as cost_usd is never below 0."),
        ('metric = "cost_usd"\nabove = -1', "has a negative above"),
        ('metric = "cost_usd"\nabove = nan', "above must be a finite number"),
        (RATE + "times_usual = 0.5", "times_usual must be greater than 1."),
        (RATE + "above = 0.1\nover_s = 0", "over_s must be greater than or equal to 1."),
        (RATE + "above = 0.1\nover = 60", "over is not a setting. Did you mean over_s?"),
        (RATE + 'above = 0.1\nonly = { tags = "a" }', "only.tags is not a setting. Did you mean tag?"),
        (f"{RATE}above = 0.1\n[[monitors]]\n{RATE}above = 0.5", "two that are named 'error_rate'. Give each"),
        (
            f'name = "A"\n{RATE}above = 0\n[[monitors]]\nname = "a "\n{RATE}below = 1',
            "two that are named 'a'",
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, f"[[monitors]]\n{text}")
    assert message in str(raised.value)


def test_letter_case_and_spaces_do_not_matter(tmp_path):
    text = (
        '[[Monitors]]\nMETRIC = " Error_Rate "\nAbove = 0\n[[Monitors]]\nmetric = "Score: Tone"\nbelow = -1'
    )
    first, second = load(tmp_path, text)
    assert (first.label, first.above, second.metric, second.below) == ("error_rate", 0, "score:Tone", -1)


def test_a_variable_replaces_the_monitors_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPTAPE_MONITORS", '[{"metric": "cost_usd", "above": 5, "only": {"tag": "web"}}]')
    [monitor] = load(tmp_path, f"[[monitors]]\n{RATE}above = 0.2")
    assert (monitor.metric, monitor.above, monitor.only.tag) == ("cost_usd", 5, "web")
