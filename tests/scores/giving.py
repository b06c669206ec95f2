import time

from steptape.tracer.records import ScoreRecord, new_id
from tests.support import Agent


def ask(proxy, token="shop", pin=None, query="Hello"):
    return Agent(f"{proxy.url}/k/{token}-token" + (f"/s/{pin}" if pin else "")).ask(query)


def give(proxy, token="shop", **body):
    headers = {"authorization": f"Bearer {token}-token"}
    return proxy.http.post("/api/scores", json={"name": "good", "value": 1} | body, headers=headers)


def scores_of(proxy, session, columns="name, value"):
    sql = f"SELECT {columns} FROM scores WHERE session_id = '{session}' ORDER BY created_at"
    return [tuple(row.values()) for row in proxy.sql(sql)]


def scored(session_id, value, name="good", **fields):
    defaults = {"id": new_id(), "source": "app", "created_at": time.time()}
    return ScoreRecord(session_id=session_id, name=name, value=value, **defaults | fields)
