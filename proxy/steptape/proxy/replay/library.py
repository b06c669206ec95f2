"""The recordings that are loaded. Any number of replays share one."""

import asyncio
from collections import OrderedDict

from steptape.proxy.replay.plan import Plan
from steptape.proxy.replay.recording import Recording
from steptape.tracer.matching import Ignore
from steptape.tracer.store.base import Store

_MAX_BYTES = 256 * 2**20
_MAX_RECORDINGS = 256
_Key = tuple[str, str, tuple[str, ...]]


class Library:
    def __init__(self) -> None:
        self._loaded: OrderedDict[_Key, Recording] = OrderedDict()
        self._loading = asyncio.Lock()

    async def get(self, store: Store, plan: Plan) -> Recording:
        key = (plan.recording, plan.edition, plan.ignore)
        if key not in self._loaded:
            async with self._loading:  # one at a time, as each briefly needs its session's raw size
                if key not in self._loaded:
                    self._loaded[key] = await asyncio.to_thread(_load, store, plan)
                    self._shrink()
        self._loaded.move_to_end(key)
        return self._loaded[key]

    def _shrink(self) -> None:
        loaded = self._loaded
        while len(loaded) > 1 and (
            len(loaded) > _MAX_RECORDINGS or sum(recording.size for recording in loaded.values()) > _MAX_BYTES
        ):
            loaded.popitem(last=False)


def _load(store: Store, plan: Plan) -> Recording:
    return Recording(store.steps_to_replay(plan.recording), Ignore(plan.ignore))
