"""What fills the context, and trimming it."""

import pytest

from tests.support import APIS, Call, Say, in_order

SCRIPT = in_order(
    *[Say(calls=[Call("read", {"page": page})], reasoning="Next.") for page in range(4)], Say("Read.")
)


def read(page: int):
    return f"start of {page} " + "数据 data " * 1000 + f"end of {page}"


@pytest.mark.parametrize("api", APIS)
def test_old_results_are_cut_the_same_way_on_each_step(start_proxy, provider, api):
    proxy = start_proxy("[context]\nmax_tool_result_tokens = 100\nkeep_recent_results = 1")
    provider.script = SCRIPT
    agent = proxy.agent(api, tools=[read])
    last = agent.run("Read it all.")
    before, final = provider.requests[-2].results, provider.requests[-1].results
    assert ["Steptape trimmed" in result for result in final] == [True, True, True, False]
    assert final[:2] == before[:2] and "start of 0" in final[0] and "end of 0" in final[0]
    sent, own = provider.requests[-1].json, last.response.request.content
    history = next(sent[key] for key in ("messages", "input", "contents") if key in sent)
    changed = [item for item, original in zip(history, agent.history, strict=False) if item != original]
    assert len(changed) == 3 and all("Steptape trimmed" in str(item) for item in changed)
    assert proxy.services.store.exchange(last.step).body == own
    assert all(
        read(page)[:5000] in row["tool_result"]
        for page, row in enumerate(proxy.sql("SELECT * FROM tool_calls ORDER BY step_index"))
    )
    saved = [row["trimmed_tokens"] for row in proxy.sql("SELECT * FROM steps ORDER BY step_index")]
    assert saved[:2] == [None, None] and saved[4] == pytest.approx(3 * saved[2], abs=3) and saved[2] > 3000


def test_the_input_is_divided_by_what_fills_it(proxy, provider):
    provider.script = SCRIPT
    proxy.agent(tools=[read], system="Be brief.").run("Read it all.")
    steps = proxy.services.store.steps(proxy.sql("SELECT id FROM sessions")[0]["id"])
    for step in steps:
        split = step.context
        assert split.system + split.tools + split.history + split.results == step.usage.input_tokens
    assert steps[0].context.results == 0 and steps[-1].context.results > 0.95 * steps[-1].usage.input_tokens
    assert "trimmed" not in provider.requests[-1].body.decode()
