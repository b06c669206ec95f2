"""A session that began with no user's name belongs to the first user who names themselves in it."""

from steptape.proxy.grouping.sender import Sender
from steptape.proxy.live.base import DAY_S, KeyNamespace
from steptape.proxy.live.durable import Facts

_FIRST_NAMES = KeyNamespace("first-name", str, DAY_S)


class FirstNames:
    def __init__(self, facts: Facts) -> None:
        self._names = facts.table(_FIRST_NAMES)

    async def admit(self, sender: Sender, session_id: str) -> bool:
        if sender.pin or not sender.stored_user:
            return True
        is_first = await self._names.add(session_id, sender.stored_user, session_id, even_unread=True)
        return is_first or sender.is_named(await self._names.get(session_id))
