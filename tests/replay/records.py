"""Sessions made by hand, for tests that need no server."""

import json

from steptape.tracer.conversation import Usage
from steptape.tracer.records import CallRecord, Exchange, Response, ResultRecord, SessionRecord, StepRecord

SESSION = SessionRecord(id="run-1", created_at=1_800_000_000.0, name="weather", tags=("nightly",))
JSON = (("content-type", "application/json"),)


def step(number, body=b"{}", reply=b"{}", *, pace=(), headers=JSON, path="/v1/chat/completions", **fields):
    response = Response(200, headers, reply, pace)
    defaults = {
        "id": f"step-{number}",
        "session_id": SESSION.id,
        "kind": "model",
        "status": "ok",
        "started_at": SESSION.created_at + number,
        "step_index": number,
        "exchange": Exchange(method="POST", path=path, headers=headers, body=body, response=response),
    }
    return StepRecord(**defaults | fields)


def chat_run(*moves, system="Be brief.", query="Plan my day.", agent="a", ids="x", dumps=json.dumps):
    """Each move is (tool, arguments, result), or the final text."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": query}]
    steps, results = [], ()
    for number, move in enumerate(moves):
        step_id = f"{ids}-{agent}-{number}"
        if isinstance(move, str):
            message, calls = {"role": "assistant", "content": move}, ()
        else:
            function = {"name": move[0], "arguments": json.dumps(move[1])}
            call = {"id": f"call-{step_id}", "type": "function", "function": function}
            message = {"role": "assistant", "tool_calls": [call]}
            calls = (CallRecord(call_id=call["id"], name=move[0], arguments=function["arguments"]),)
        reply = {"id": f"reply-{step_id}", "choices": [{"index": 0, "message": message}]}
        steps.append(
            step(
                number,
                dumps({"model": "gpt-4.1", "messages": messages}).encode(),
                json.dumps(reply).encode(),
                id=step_id,
                agent_id=f"{ids}-{agent}",
                previous_step_id=steps[-1].id if steps else None,
                model="gpt-4.1",
                query=query,
                calls=calls,
                results=results,
                usage=Usage(input_tokens=100, output_tokens=10),
                cost_usd=0.25,
                latency_ms=500.0,
            )
        )
        messages.append(message)
        if calls:
            messages.append({"role": "tool", "tool_call_id": calls[0].call_id, "content": move[2]})
        results = (ResultRecord(step_id=step_id, position=0, text=move[2]),) if calls else ()
    return steps
