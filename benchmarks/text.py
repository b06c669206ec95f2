"""Made-up text that compresses about as well as prose does."""

import random
from functools import cache

_MEAN_WORD_BYTES = 6.6


@cache
def _vocabulary() -> list[str]:
    """A word appears as often as it is to be drawn. A few need escapes in JSON, and a few are not ASCII."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlucmfwypgb", k=chance.randint(2, 9))) for _ in range(20_000)]
    words += [str(chance.randrange(10**6)) for _ in range(1000)]
    weighted = [word for rank, word in enumerate(words, 1) for _ in range(max(1, 2000 // rank))]
    return weighted + ["end.\n"] * 1200 + ['"quoted"'] * 300 + ["Zürich", "天气"] * 20


def words(chance: random.Random, count: int) -> list[str]:
    return chance.choices(_vocabulary(), k=count)


def prose(chance: random.Random, size: int) -> str:
    """Text of about this many bytes."""
    return " ".join(words(chance, round(size / _MEAN_WORD_BYTES)))
