"""How far each experiment has got, and what it has cost."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from steptape.tracer.store.base import Store
from steptape.tracer.store.database import placeholders
from steptape.tracer.store.reports.fetching import column


def count(store: Store) -> int:
    return int(column(store, "SELECT count(*) FROM internal.experiments")[0])


def outcomes(store: Store, ids: Sequence[str]) -> defaultdict[str, Counter[str]]:
    found: defaultdict[str, Counter[str]] = defaultdict(Counter)
    sql = (
        "SELECT experiment_id, outcome, count(*) FROM internal.trials"
        f" WHERE experiment_id IN ({placeholders(ids)}) GROUP BY 1, 2"
    )
    for experiment_id, outcome, sessions in store.select(sql, ids).rows:
        found[experiment_id][outcome] = sessions
    return found


def costs(store: Store, ids: Sequence[str]) -> dict[str, float]:
    sql = (
        "SELECT experiment, sum(cost_usd) FROM internal.steps"
        f" WHERE experiment IN ({placeholders(ids)}) GROUP BY 1"
    )
    return dict(store.select(sql, ids).rows)
