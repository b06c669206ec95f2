"""A ready-made run: three steps, with two parallel calls and then a third."""

from steptape.cli.scripted import Call, Say, Tokens, in_order

QUERY = "Is it warmer in Oslo or in Zürich?"
ANSWER = "Zürich is warmer, at 18 °C."


def get_weather(city: str) -> str:
    """The weather in a city now."""
    return f"{city}: {len(city) * 3} °C"


SCRIPT = in_order(
    Say(
        "I will look up both.",
        [Call("get_weather", {"city": "Oslo"}), Call("get_weather", {"city": "Zürich"})],
        reasoning="Two cities, so two calls.",
        usage=Tokens(100, 20),
    ),
    Say(calls=[Call("get_weather", {"city": "Bern"})], usage=Tokens(200, 10)),
    Say(ANSWER, usage=Tokens(300, 30)),
)
