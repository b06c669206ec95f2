"""A table of the live state that outlives a restart, or the loss of Valkey's data."""

from typing import Generic

import msgspec

from steptape.proxy.live.base import LiveState, Space, T
from steptape.proxy.recorder import Recorder
from steptape.tracer.records import FactRecord


class Durable(Generic[T]):
    """Writes go to the store too, and a key that the live state lacks is read from there."""

    def __init__(
        self, live: LiveState, recorder: Recorder, space: Space[T], *, content: bool = False
    ) -> None:
        """A value that is `content`, such as a prompt, is stored only if [redact] lets it be, whole."""
        self._is_content = content
        self._table = live.table(space)
        self._recorder = recorder
        self._space = space

    async def get(self, key: str, default: T | None = None) -> T | None:
        """A `default` is remembered, which spares the store the same question again."""
        value = await self._table.get(key)
        if value is None:
            stored = await self._stored(key)
            value = default if stored is None else stored
            if value is not None and not await self._table.add(key, value):
                return await self._table.get(key)
        return value

    async def put(self, key: str, value: T, session_id: str | None) -> None:
        """The stored copy is deleted with the session."""
        self._keep(key, value, session_id)
        await self._table.put(key, value)

    async def add(self, key: str, value: T, session_id: str | None) -> bool:
        """Put it only if the key is absent, and say whether it was."""
        added = await self.get(key) is None and await self._table.add(key, value)
        if added:
            self._keep(key, value, session_id)
        return added

    async def cache(self, key: str, value: T) -> None:
        """Set a value that need not be stored, since it is the default."""
        await self._table.put(key, value)

    def _keep(self, key: str, value: T, session_id: str | None) -> None:
        name, encoded = f"{self._space.name}:{key}", msgspec.json.encode(value)
        if not self._is_content or self._recorder.redactor.keeps(encoded):
            self._recorder.record(FactRecord(key=name, session_id=session_id, value=encoded))

    async def _stored(self, key: str) -> T | None:
        values = await self._recorder.recall(lambda store: store.facts(f"{self._space.name}:{key}"), ())
        return msgspec.json.decode(values[-1], type=self._space.value_type) if values else None
