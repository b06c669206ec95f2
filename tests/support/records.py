"""Records for tests of the store, with only what matters to a test spelled out."""

import time

from steptape.tracer.records import (
    AlertRecord,
    ApprovalRecord,
    CallRecord,
    DeliveryRecord,
    Exchange,
    Response,
    ResultRecord,
    StartRecord,
    StepRecord,
)


def step(id, session_id="s", **fields):
    defaults = {"kind": "model", "status": "ok", "started_at": time.time()}
    return StepRecord(id=id, session_id=session_id, **defaults | fields)


def start(step_id, session_id="s", **fields):
    return StartRecord(step_id=step_id, session_id=session_id, **{"started_at": time.time()} | fields)


def call(name="lookup", **fields):
    return CallRecord(**{"call_id": f"call_{name}", "name": name, "arguments": "{}"} | fields)


def result(step_id, text="found", position=0, **fields):
    return ResultRecord(step_id=step_id, position=position, text=text, **fields)


def exchange(body, **fields):
    reply = Response(200, (("content-type", "application/json"),), b'{"ok":true}', ((11, 2.5),))
    return Exchange(method="POST", path="/v1/x", headers=(("a", "b"),), body=body, response=reply, **fields)


def alert(id, session_id="s", **fields):
    defaults = {"created_at": time.time(), "kind": "loop", "rule": None, "message": "It loops."}
    return AlertRecord(id=id, session_id=session_id, **defaults | fields)


def delivery(alert_id, state, session_id="s", target="hook"):
    return DeliveryRecord(
        alert_id=alert_id,
        session_id=session_id,
        target=target,
        state=state,
        attempts=1,
        updated_at=time.time(),
    )


def approval(id, session_id="s", **fields):
    defaults = {"step_id": "1", "position": 0, "tool_name": "send", "tool_args": "{}", "rule": "send*"}
    times = {"created_at": time.time(), "expires_at": time.time() + 600}
    return ApprovalRecord(id=id, session_id=session_id, call_key="key", **defaults | times | fields)


def rows(store, sql):
    answer = store.query(sql)
    return [dict(zip(answer.columns, row, strict=True)) for row in answer.rows]
