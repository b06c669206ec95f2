"""Tests here share their proxies, so each keeps to its own sessions and words its text with `topic`."""

import itertools
import random
from contextlib import ExitStack

import pytest

from tests.grouping.apps import CAP, TOKENS
from tests.support import Provider, Proxy

_SYLLABLES = [consonant + vowel for consonant in "bdgklmnprstv" for vowel in "aeiou"]
_TOPICS = iter(random.Random(0).sample(list(map("".join, itertools.product(_SYLLABLES, repeat=3))), 10_000))


@pytest.fixture
def topic():
    """A word that no other test has. It looks like no id or number, which grouping might disregard."""
    return next(_TOPICS)


@pytest.fixture(scope="package")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="package")
def start_shared(tmp_path_factory, provider):
    with ExitStack() as running:
        yield lambda config="": running.enter_context(
            Proxy(tmp_path_factory.mktemp("proxy"), provider, config)
        )


@pytest.fixture(scope="package")
def proxy(start_shared):
    return start_shared()


@pytest.fixture(scope="package")
def capped(start_shared):
    return start_shared({"max_steps": CAP})


@pytest.fixture(scope="package")
def guarded(start_shared):
    """Capped too, and every request needs a token."""
    return start_shared({"max_steps": CAP} | TOKENS)
