"""`times_usual`, through a real proxy."""

from steptape.tracer.records import ScoreRecord, new_id
from tests.monitors.driving import alerts, days_ago, evaluate, record
from tests.support.records import step

HOUR = 3600
START = days_ago(30)


def hourly(metric, **more):
    return {"name": metric, "metric": metric, "times_usual": 3, "over_s": HOUR} | more


def at_end_of(proxy, hour):
    [status] = evaluate(proxy, at=START + (hour + 1) * HOUR).values()
    return status


def test_the_usual_value_needs_history_and_an_incident_does_not_become_it(watching, monkeypatch):
    proxy, read = watching(hourly("latency_p95_ms", min_count=2)), []
    measure = proxy.services.store.measure_windows
    monkeypatch.setattr(proxy.services.store, "measure_windows", lambda *it: read.append(it) or measure(*it))

    def hours(numbers, latency_ms, calls=2):
        for hour in numbers:
            record(proxy, START + hour * HOUR + 1800, ok=calls, latency_ms=latency_ms)
        return at_end_of(proxy, hour)

    hours([0, 1], 100)
    hours([2], 50_000, calls=1)
    early = hours([3], 9000)
    assert early["reason"] == "It has no usual value until 3 earlier windows have had 2 calls each."
    assert [hours([4], 100)[key] for key in ("state", "usual", "threshold")] == ["ok", 100, 300]
    reads = len(read)
    evaluate(proxy, at=START + 5 * HOUR + 3)
    assert len(read) == reads

    hours([5, 6, 7], 100)
    assert hours([8], 1000)["state"] == "firing"
    assert alerts(proxy, "message") == [
        "Monitor latency_p95_ms fired: the p95 latency is 1,000 ms for 2 calls in the last 1 h,"
        " above 300 ms (3 times the usual 100 ms)."
    ]
    hours(range(9, 40), 1000)
    proxy.restart()
    assert [at_end_of(proxy, 39)[key] for key in ("state", "usual")] == ["firing", 100]
    assert hours([40], 100)["state"] == "ok"
    assert [hours([45], 1000)[key] for key in ("state", "usual")] == ["firing", 100]
    assert [hours(range(46, 215), 1000)[key] for key in ("state", "usual")] == ["ok", 1000]


def test_new_windows_join_the_history_as_they_close(watching):
    proxy = watching(hourly("cost_usd", over_s=60))
    usual = []
    for minute, cost in enumerate([1, 2, 3, 6, 7, 7]):
        record(proxy, START + 60 * minute + 30, ok=1, cost_usd=cost)
        usual.append(evaluate(proxy, at=START + 60 * minute + 60)["cost_usd"]["usual"])
    assert usual == [None, None, None, 2, 2.5, 3]


def test_a_usual_value_of_zero(watching):
    proxy = watching(hourly("error_rate"), hourly("cost_usd"))
    for hour in range(3):
        record(proxy, START + hour * HOUR + 1, ok=10, cost_usd=0)
    record(proxy, START + 3 * HOUR + 1, ok=17, failed=3, cost_usd=5)
    seen = evaluate(proxy, at=START + 4 * HOUR)
    assert [it["state"] for it in seen.values()] == ["ok", "quiet"]
    assert seen["cost_usd"]["reason"].startswith("Its usual value is not above zero")
    record(proxy, START + 3 * HOUR + 1, ok=4, failed=1)
    evaluate(proxy, at=START + 4 * HOUR)
    assert alerts(proxy, "message") == [
        "Monitor error_rate fired: the error rate is 16% for 25 calls in the last 1 h,"
        " above 12% (3 times one failure, as the usual 0% is less)."
    ]


def test_a_score_fires_when_it_falls(watching):
    proxy, states = watching(hourly("score:helpful", times_usual=2)), []
    for hour, value in enumerate([0.8, 0.8, 0.8, 5, 0.3]):
        id, at = new_id(), START + hour * HOUR + 1
        score = ScoreRecord(id=id, session_id=id, name="helpful", value=value, source="app", created_at=at)
        proxy.services.store.append(step(id, id, started_at=at), score)
        states.append(at_end_of(proxy, hour)["state"])
    assert states == ["quiet", "quiet", "quiet", "ok", "firing"]
    assert alerts(proxy, "message") == [
        "Monitor score:helpful fired: the mean score helpful is 0.3 for 1 scored session in the last 1 h,"
        " below 0.4 (1/2 of the usual 0.8)."
    ]
