"""What every live state does. `live` and `other` stand for two proxies."""

import asyncio

import pytest
from msgspec import Struct

from steptape.proxy.live.base import Balance, KeyNamespace, Limit
from steptape.proxy.live.memory import MemoryLiveState
from steptape.proxy.live.valkey.state import ValkeyLiveState
from steptape.tracer.store.base import Spend

pytestmark = pytest.mark.anyio


class Note(Struct, frozen=True):
    text: str
    body: bytes = b""
    numbers: tuple[int, ...] = ()


NOTES = KeyNamespace("notes", Note, 60)
NUMBERS = KeyNamespace("numbers", int, 60)
STEP = Spend(1, 0, 0.0)


@pytest.fixture(params=["memory", "standalone", "cluster"])
async def pair(request):
    if request.param == "memory":
        states = [MemoryLiveState()] * 2
    else:
        server = request.getfixturevalue(request.param)
        server.flush()
        states = [await ValkeyLiveState(server.url).start() for _ in range(2)]
    assert [await state.problem() for state in states] == [None, None]
    yield states
    for state in states:
        await state.close()


@pytest.fixture
def live(pair):
    return pair[0]


@pytest.fixture
def other(pair):
    return pair[1]


async def test_a_table_gives_back_what_was_put(live, other):
    note = Note("naïve \0 🙂", b"\xff\0", (-(2**63), 2**63 - 1))
    for key in ("plain", "", "{tag} 会话\r\n*"):
        assert await other.table(NOTES).get(key) is None
        await live.table(NOTES).put(key, Note("replaced"))
        await live.table(NOTES).put(key, note)
        assert await other.table(NOTES).get(key) == note
        assert await other.table(NUMBERS).get(key) is None
        assert [await other.table(NOTES).take(key), await live.table(NOTES).take(key)] == [note, None]


async def test_one_of_many_adds_wins_and_zero_is_a_value(pair):
    tables = [state.table(NUMBERS) for state in pair]
    won = await asyncio.gather(*[tables[number % 2].add("key", number) for number in range(200)])
    assert won.count(True) == 1
    assert await tables[0].get("key") == won.index(True)
    await tables[0].put("key", 0)
    assert (await tables[1].add("key", 1), await tables[1].get("key")) == (False, 0)


async def test_keys_of_every_kind_expire(live):
    table, stacks = live.table(KeyNamespace("a", int, 0.05)), live.stacks(KeyNamespace("b", int, 0.05), 4)
    counters = live.counters(KeyNamespace("c", int, 0.05))
    await table.put("put", 1)
    await table.add("added", 1)
    await stacks.push(["key"], 1)
    await counters.open("key", 1)
    await counters.next("key")
    await asyncio.sleep(0.1)
    left = [
        await table.get("put"),
        await table.get("added"),
        await stacks.pop("key"),
        await counters.next("key"),
    ]
    assert left == [None] * 4


async def test_stacks_keep_the_newest(live, other):
    keys = [f"key-{number}" for number in range(10)]
    await live.stacks(NUMBERS, 3).push([], 9)
    for number in range(5):
        await live.stacks(NUMBERS, 3).push(keys, number)
    stacks = other.stacks(NUMBERS, 3)
    assert [await stacks.items(key) for key in keys] == [[4, 3, 2]] * 10
    assert [await stacks.pop("key-0") for _ in range(4)] == [4, 3, 2, None]
    assert (await stacks.items("key-0"), await stacks.items("key-1")) == ([], [4, 3, 2])


async def test_each_value_is_popped_once(pair):
    stacks = [state.stacks(NUMBERS, 100) for state in pair]
    await asyncio.gather(*[stacks[number % 2].push(["key"], number) for number in range(100)])
    popped = await asyncio.gather(*[stacks[number % 2].pop("key") for number in range(120)])
    assert sorted(number for number in popped if number is not None) == list(range(100))


async def test_a_counter_gives_each_number_once(pair):
    counters = [state.counters(NUMBERS) for state in pair]
    assert await counters[0].next("key", 3) is None
    await counters[0].open("key", 5)
    await counters[1].open("key", 0)
    assert sorted(await asyncio.gather(*[counters[n % 2].next("key") for n in range(100)])) == [
        *range(5, 105)
    ]
    assert [await counters[0].next("key", floor) for floor in (3, 200, 0)] == [105, 200, 201]


async def test_a_meter_is_opened_once(live, other):
    assert await live.ledger.read("meter") is None
    assert await live.ledger.reserve("meter", "a", STEP, STEP, Limit()) is None
    assert await live.ledger.settle("meter", "a", STEP) is None
    await live.ledger.open("meter", Spend(2, 2**40 + 1, 0.1))
    await other.ledger.open("meter", Spend())
    assert await other.ledger.read("meter") == Balance(Spend(2, 2**40 + 1, 0.1), Spend())


async def test_settling_swaps_the_reservation_for_what_was_used(live):
    ledger, hold = live.ledger, Spend(1, 500, 0.3)
    await ledger.open("meter", Spend(1, 10, 0.1))
    assert await ledger.reserve("meter", "a", hold, STEP, Limit()) == (
        True,
        Balance(Spend(1, 10, 0.1), Spend()),
    )
    assert await ledger.reserve("meter", "b", hold, STEP, Limit()) == (True, Balance(Spend(1, 10, 0.1), hold))
    assert await ledger.settle("meter", "a", Spend(1, 20, 0.2)) == Balance(Spend(2, 30, 0.1 + 0.2), hold)
    assert (await ledger.settle("meter", "never reserved", STEP)).reserved == hold
    assert await ledger.settle("meter", "b", Spend()) == Balance(Spend(3, 30, 0.1 + 0.2), Spend())


@pytest.mark.parametrize(
    ("limit", "fits"),
    [
        (Limit(3, 60, 0.75), True),
        (Limit(tokens=10**30), True),
        (Limit(steps=2), False),
        (Limit(steps=0), False),
        (Limit(tokens=59), False),
        (Limit(cost_usd=0.7499999), False),
    ],
)
async def test_spent_reserved_and_needed_must_fit_together(live, other, limit, fits):
    part = Spend(1, 20, 0.25)
    await live.ledger.open("meter", part)
    await live.ledger.reserve("meter", "a", part, part, Limit())
    outcome = await other.ledger.reserve("meter", "b", Spend(1, 999, 9.0), part, limit)
    assert outcome == (fits, Balance(part, part))
    assert (await live.ledger.read("meter")).reserved == (Spend(2, 1019, 9.25) if fits else part)


async def test_a_cap_of_7_admits_7_of_100(pair):
    async def call(number):
        ledger = pair[number % 2].ledger
        await ledger.open("meter", Spend())
        fits, _ = await ledger.reserve("meter", str(number), STEP, STEP, Limit(steps=7))
        await asyncio.sleep(0)
        await ledger.settle("meter", str(number), STEP if fits else Spend())
        return fits

    assert sum(await asyncio.gather(*map(call, range(100)))) == 7
    assert await pair[0].ledger.read("meter") == Balance(Spend(7, 0, 0.0), Spend())


async def test_no_update_is_lost(pair):
    tables = [state.table(NUMBERS) for state in pair]
    seen = await asyncio.gather(*[tables[n % 2].update("key", lambda old: (old or 0) + 1) for n in range(50)])
    assert sorted(seen) == [*range(1, 51)]
    assert await tables[0].get_many(["absent", "key"]) == [None, 50]


async def test_a_stack_is_read_in_part_and_loses_what_is_removed(live, other):
    for number in range(5):
        await live.stacks(NUMBERS, 10).push(["key"], number)
    stacks = other.stacks(NUMBERS, 10)
    assert await stacks.items("key", 2) == [4, 3]
    await stacks.remove("key", [3, 0, 99])
    assert await live.stacks(NUMBERS, 10).items("key") == [4, 2, 1]


async def test_an_unread_meter_grants_only_when_told_to_and_is_corrected_once(live, other):
    await live.ledger.open("meter", Spend(), unread_before=100.5)
    unread = Balance(Spend(), Spend(), 100.5)
    assert await other.ledger.reserve("meter", "a", STEP, STEP, Limit(steps=9)) == (False, unread)
    assert await other.ledger.reserve("meter", "a", STEP, STEP, Limit(steps=9), True) == (True, unread)
    await other.ledger.settle("meter", "a", STEP)
    await live.ledger.correct("meter", 7.0, Spend(99, 0, 0.0))  # meant for an earlier opening
    for ledger, steps in ((live.ledger, 3), (other.ledger, 4), (live.ledger, 2)):
        await ledger.correct("meter", 100.5, Spend(steps, 0, 0.0))
    assert await other.ledger.read("meter") == Balance(Spend(5, 0, 0.0), Spend())


async def test_one_odd_key_fails_no_other_call(live):
    table = live.table(NUMBERS)
    await asyncio.gather(table.put("half \ud83d", 1), table.put("whole", 2))
    assert await table.get_many(["half \ud83d", "whole"]) == [1, 2]
