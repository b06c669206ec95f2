"""Tools that the provider runs itself."""

import json

from tests.support import Raw

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "Oslo"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"title": "Dry"}]}


def test_a_result_that_comes_after_pauses_answers_its_call(proxy, provider):
    messages = [{"role": "user", "content": "Weather?"}]

    def answer_with(block, stop_reason):
        provider.queue(Raw([json.dumps({"content": [block], "stop_reason": stop_reason}).encode()]))
        proxy.http.post("/anthropic/v1/messages", json={"model": "m", "messages": messages})
        messages.append({"role": "assistant", "content": [block]})
        return [list(row.values()) for row in proxy.sql("SELECT source, status, tool_result FROM tool_calls")]

    assert answer_with(SEARCH, "pause_turn") == [["provider", "unanswered", None]]
    answer_with({"type": "text", "text": "Still looking."}, "pause_turn")
    proxy.restart()
    assert answer_with(FOUND, "end_turn") == [["provider", "ok", '[{"title":"Dry"}]']]
    assert proxy.sql("SELECT status, steps FROM sessions") == [{"status": "done", "steps": 3}]
