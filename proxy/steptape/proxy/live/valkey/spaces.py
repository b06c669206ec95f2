"""Tables, stacks and counters as Valkey's strings and lists."""

from collections.abc import Sequence
from typing import Generic

import msgspec

from steptape.proxy.live.base import Space, T
from steptape.proxy.live.valkey.connection import PREFIX, Connection, script
from steptape.proxy.live.valkey.outage import Outage
from steptape.tracer.errors import UnavailableError

_PUSH = """
redis.call('LPUSH', KEYS[1], ARGV[1])
redis.call('LTRIM', KEYS[1], 0, ARGV[2] - 1)
redis.call('PEXPIRE', KEYS[1], ARGV[3])
"""
_NEXT = """
local value = redis.call('GET', KEYS[1])
if not value then return nil end
value = math.max(value, ARGV[1])
redis.call('SET', KEYS[1], value + 1, 'PX', ARGV[2])
return value
"""
_RAISE = "redis.call('SET', KEYS[1], math.max(redis.call('GET', KEYS[1]) or 0, ARGV[1]), 'PX', ARGV[2])"

_encode = msgspec.msgpack.Encoder().encode


class _Keys(Generic[T]):
    def __init__(self, connection: Connection, outage: Outage, space: Space[T]) -> None:
        self._connection, self._outage, self._space = connection, outage, space
        self._prefix = f"{PREFIX}{space.name}:"
        self._ttl_ms = max(1, round(space.ttl_s * 1000))
        self._decode = msgspec.msgpack.Decoder(space.value_type).decode

    async def _read(self, verb: str, key: str) -> T | None:
        value = await self._connection.call((verb, self._prefix + key))
        return None if value is None else self._decode(value)


class ValkeyTable(_Keys[T]):
    async def get(self, key: str) -> T | None:
        try:
            return await self._read("GET", key)
        except UnavailableError as error:
            return await self._outage.stand_in(self._space, error).table(self._space).get(key)

    async def put(self, key: str, value: T) -> None:
        command = ("SET", self._prefix + key, _encode(value), "PX", self._ttl_ms)
        try:
            await self._connection.call(command)
        except UnavailableError as error:
            await self._outage.stand_in(self._space, error).table(self._space).put(key, value)
            self._outage.send_later(self._prefix + key, command)

    async def add(self, key: str, value: T) -> bool:
        command = ("SET", self._prefix + key, _encode(value), "PX", self._ttl_ms, "NX")
        try:
            return bool(await self._connection.call(command))
        except UnavailableError as error:
            if added := await self._outage.stand_in(self._space, error).table(self._space).add(key, value):
                self._outage.send_later(self._prefix + key, command)
            return added

    async def take(self, key: str) -> T | None:
        try:
            return await self._read("GETDEL", key)
        except UnavailableError as error:
            value = await self._outage.stand_in(self._space, error).table(self._space).take(key)
            self._outage.send_later(self._prefix + key, ("DEL", self._prefix + key))
            return value


class ValkeyStacks(_Keys[T]):
    def __init__(self, connection: Connection, outage: Outage, space: Space[T], depth: int) -> None:
        super().__init__(connection, outage, space)
        self._depth = depth

    async def push(self, keys: Sequence[str], value: T) -> None:
        encoded = _encode(value)
        commands = [script(_PUSH, self._prefix + key, encoded, self._depth, self._ttl_ms) for key in keys]
        try:
            await self._connection.call_all(commands)
        except UnavailableError as error:
            await self._outage.stand_in(self._space, error).stacks(self._space, self._depth).push(keys, value)
            for key, command in zip(keys, commands, strict=True):
                self._outage.send_later((self._prefix + key, encoded), command)

    async def pop(self, key: str) -> T | None:
        try:
            return await self._read("LPOP", key)
        except UnavailableError as error:
            value = await self._outage.stand_in(self._space, error).stacks(self._space, self._depth).pop(key)
            if value is not None:
                self._outage.withdraw((self._prefix + key, _encode(value)))
            return value

    async def items(self, key: str) -> Sequence[T]:
        try:
            values = await self._connection.call(("LRANGE", self._prefix + key, 0, -1))
        except UnavailableError as error:
            return await self._outage.stand_in(self._space, error).stacks(self._space, self._depth).items(key)
        return [self._decode(value) for value in values]


class ValkeyCounters(_Keys[int]):
    async def open(self, key: str, start: int) -> None:
        try:
            await self._connection.call(("SET", self._prefix + key, start, "PX", self._ttl_ms, "NX"))
        except UnavailableError as error:
            await self._outage.stand_in(self._space, error).counters(self._space).open(key, start)

    async def next(self, key: str, at_least: int = 0) -> int | None:
        name = self._prefix + key
        try:
            value: int | None = await self._connection.call(script(_NEXT, name, at_least, self._ttl_ms))
        except UnavailableError as error:
            value = await self._outage.stand_in(self._space, error).counters(self._space).next(key, at_least)
            if value is not None:
                self._outage.send_later(name, script(_RAISE, name, value + 1, self._ttl_ms))
        return value
