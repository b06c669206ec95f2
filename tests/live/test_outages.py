"""Valkey's live state when a process dies, or Valkey does."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import pytest

from steptape.proxy.live.base import Balance, KeyNamespace, Limit
from steptape.proxy.live.valkey.state import ValkeyLiveState
from steptape.tracer.errors import ConfigError, UnavailableError
from steptape.tracer.store.base import Spend
from tests.support.valkey import PASSWORD, Cluster

pytestmark = pytest.mark.anyio

STEP = Spend(1, 10, 0.5)
STRICT = KeyNamespace("strict", int, 60, strict=True)


@pytest.fixture
async def connect(standalone):
    async def connected(url=standalone.url, **options):
        live = await ValkeyLiveState(url, **options).start()
        states.push_async_callback(live.close)
        return live

    standalone.flush()
    async with AsyncExitStack() as states:
        yield connected


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.02)


async def recovery(live):
    async def is_back():
        return await live.problem() is None

    await until(is_back)


async def test_a_reservation_lasts_as_long_as_its_process(connect, standalone):
    live, dying = await connect(lease_s=1), await ValkeyLiveState(standalone.url, lease_s=1).start()
    await live.ledger.open("meter", Spend())
    await live.ledger.reserve("meter", "older", STEP, STEP, Limit())
    await dying.ledger.reserve("meter", "newer", Spend(5, 0, 0.0), STEP, Limit())
    await dying.close()

    async def has_lapsed():
        return (await live.ledger.read("meter")).reserved == STEP

    await until(has_lapsed)


async def test_a_renewal_never_brings_back_a_settled_reservation(connect):
    live = await connect(lease_s=0.06)  # So that many renewals cross a settlement.

    async def reserved_after_each_step(meter):
        await live.ledger.open(meter, Spend())
        seen = set()
        for ticket in map(str, range(20)):
            await live.ledger.reserve(meter, ticket, STEP, STEP, Limit())
            await live.ledger.settle(meter, ticket, STEP)
            seen.add((await live.ledger.read(meter)).reserved.steps)
        return seen

    assert await asyncio.gather(*[reserved_after_each_step(f"meter {n}") for n in range(100)]) == [{0}] * 100


async def test_a_hung_server_costs_one_wait_and_each_settlement_counts_once(connect, standalone):
    live = await connect()
    await live.ledger.open("meter", Spend())
    await asyncio.gather(*[live.ledger.reserve("meter", ticket, STEP, STEP, Limit()) for ticket in "abc"])
    with standalone.hung():
        # These reach its socket, so it carries them out on waking, and they are also sent again.
        sent = [live.ledger.settle("meter", ticket, STEP) for ticket in "ab"]
        assert {type(error) for error in await asyncio.gather(*sent, return_exceptions=True)} == {
            UnavailableError
        }
        for ticket in ("c", "unreserved", "also unreserved"):
            with pytest.raises(UnavailableError, match="Valkey: no answer"):
                live.ledger.settle("meter", ticket, STEP).send(None)  # It fails without waiting at all.
    await recovery(live)
    assert await live.ledger.read("meter") == Balance(Spend(5, 50, 2.5), Spend())


async def test_spend_is_not_added_to_a_meter_that_was_rebuilt_with_it(connect, standalone):
    live = await connect()
    await live.ledger.open("meter", Spend())
    with standalone.stopped(keep_data=False), pytest.raises(UnavailableError):
        await live.ledger.settle("meter", "a", STEP)
    # Another proxy gets there first. This one cannot reconnect, since the loop is not running.
    await_elsewhere(standalone.url, lambda other: other.ledger.open("meter", STEP))
    await recovery(live)
    assert (await live.ledger.read("meter")).spent == STEP


def await_elsewhere(url, call):
    async def run():
        other = await ValkeyLiveState(url).start()
        await call(other)
        await other.close()

    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, run()).result()


async def test_what_is_written_in_an_outage_reaches_valkey_afterwards(connect, standalone):
    live = await connect()
    table, stacks = (
        live.table(KeyNamespace("table", int, 60)),
        live.stacks(KeyNamespace("stacks", int, 60), 9),
    )
    counters = live.counters(KeyNamespace("counters", int, 60))
    await table.put("taken", 1)
    await table.put("contested", 1)
    await counters.open("count", 3)
    with standalone.stopped(keep_data=True):
        await table.put("new", 2)
        await table.add("contested", 2)
        await table.take("taken")
        await stacks.push(["kept", "popped"], 4)
        await counters.open("count", 3)
        assert [await table.get("new"), await stacks.pop("popped"), await counters.next("count")] == [2, 4, 3]
        with pytest.raises(UnavailableError):
            await live.table(STRICT).add("key", 1)
    await recovery(live)
    assert [await table.get(key) for key in ("new", "contested", "taken")] == [2, 1, None]
    assert [await stacks.items("kept"), await stacks.items("popped")] == [[4], []]
    assert await counters.next("count") == 4


async def test_it_connects_once_a_server_that_was_down_at_start_is_up(connect, standalone):
    with standalone.stopped(keep_data=False):
        live = await connect()
        assert str(standalone.port) in await live.problem()
    await recovery(live)
    assert await live.table(STRICT).add("key", 1)


async def test_a_full_server_is_a_problem_until_it_has_room(connect, standalone, caplog):
    live = await connect()
    standalone.client.config_set("maxmemory", 1)
    try:
        await live.stacks(KeyNamespace("texts", str, 60), 1).push(["key"], "a private prompt")
        assert "maxmemory" in await live.problem()
    finally:
        standalone.client.config_set("maxmemory", 0)
    await recovery(live)
    assert "maxmemory" in caplog.text
    assert "private" not in caplog.text


async def test_a_cluster_is_used_again_when_its_node_is_back(connect, cluster):
    cluster.flush()
    live = await connect(cluster.url)
    meters = [f"meter-{number}" for number in range(12)]
    for meter in meters:
        await live.ledger.open(meter, Spend())
    with cluster.nodes[1].stopped(keep_data=True):
        await asyncio.gather(
            *[live.ledger.settle(each, "a", STEP) for each in meters], return_exceptions=True
        )
        assert await live.problem()
    await recovery(live)
    assert {(await live.ledger.read(meter)).spent for meter in meters} == {STEP}


async def test_a_cluster_is_used_again_after_the_node_in_the_url_fails_over(connect, tmp_path):
    with Cluster(tmp_path) as cluster:
        replica = cluster.add_replica(cluster.nodes[0])
        live = await connect(cluster.url)
        cluster.nodes[0].kill()
        await until(live.problem)
        replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        await recovery(live)
        assert all([await live.table(STRICT).add(f"key-{number}", 1) for number in range(30)])
        assert replica.client.dbsize() > 1


async def test_a_bad_url_or_password_is_named_but_not_quoted(connect, standalone):
    for url in (f"http://:{PASSWORD}@127.0.0.1", f"valkey://:{PASSWORD}/@127.0.0.1"):
        with pytest.raises(ConfigError, match=r"team\.valkey must look like") as error:
            ValkeyLiveState(url)
        assert PASSWORD not in str(error.value)
    problem = await (await connect(standalone.url.replace(PASSWORD, "wrong-secret"))).problem()
    assert "password" in problem
    assert "wrong-secret" not in problem


async def test_a_burst_of_calls_opens_few_connections_to_a_cluster(connect, cluster):
    def opened():
        return sum(node.client.info("stats")["total_connections_received"] for node in cluster.nodes)

    table, before = (await connect(cluster.url)).table(STRICT), opened()
    assert await asyncio.gather(*[table.get("absent") for _ in range(300)]) == [None] * 300
    assert opened() - before < 100
