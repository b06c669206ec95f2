"""Run `pytest` in this folder. It needs no key and no network.

The tape's replies came from a scripted provider. `pytest --steptape-record` asks a real model instead.
"""

import pytest
from agent import answer


@pytest.mark.steptape(ignore=["dates"])
def test_offers_what_is_in_stock(steptape):
    reply = answer("Do you have a kettle, or else a teapot?")

    assert "teapot" in reply
    assert [call.arguments["item"] for call in steptape.tool_calls] == ["kettle", "teapot"]
    assert steptape.steps <= 3
    assert steptape.cost_usd < 0.01
