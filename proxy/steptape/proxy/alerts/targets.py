"""Where alerts go: JSON webhooks and Apprise URLs."""

import asyncio
import hashlib
import re
from datetime import UTC, datetime
from typing import Protocol
from urllib.parse import urlsplit

import httpx
import msgspec

from steptape.proxy.relay.upstreams import Target, Upstreams
from steptape.proxy.settings import Settings
from steptape.tracer.errors import SteptapeError
from steptape.tracer.records import AlertRecord

_TIMEOUT_S = 15
# Chat services each have their own escapes, and some have none. A look-alike is inert in all of them.
_LOOK_ALIKES = str.maketrans("@<>&[]*`~|#\\", "＠‹›＆［］∗ˋ∼∣＃＼")
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")


class AlertTarget(Protocol):
    @property
    def label(self) -> str:
        """Names it in records and logs, without the secrets that its URL holds."""

    async def send(self, alert: AlertRecord) -> str | None:
        """Gives the error, if it failed."""


def targets_from(settings: Settings, upstreams: Upstreams) -> list[AlertTarget]:
    webhooks = [_Webhook(url, upstreams) for url in settings.alerts.webhooks]
    return [*webhooks, *[_Notification(url.strip()) for url in settings.alerts.notify]]


def inert(text: str) -> str:
    """Text in which no mention, markup or link takes effect."""
    printable = "".join([character if character.isprintable() else " " for character in text])
    return _EMPHASIS.sub("ˍ", printable.translate(_LOOK_ALIKES)).replace("://", ":⁄⁄")


def _tag(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:6]


class _Webhook:
    def __init__(self, url: str, upstreams: Upstreams) -> None:
        self.label = f"webhook {urlsplit(url).hostname} {_tag(url)}"
        self._target = Target("webhook", url)
        self._upstreams = upstreams

    async def send(self, alert: AlertRecord) -> str | None:
        row = msgspec.structs.asdict(alert) | {"created_at": datetime.fromtimestamp(alert.created_at, UTC)}
        headers = [("content-type", "application/json"), ("user-agent", "steptape")]
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                reply = await self._upstreams.open(
                    self._target, "POST", "", headers, msgspec.json.encode(row)
                )
        except TimeoutError:
            return f"no answer within {_TIMEOUT_S} s"
        except SteptapeError as error:
            return str(error).removeprefix("Steptape's upstream ")
        if reply.close:
            await reply.close()
        return None if httpx.codes.is_success(reply.status) else f"it answered HTTP {reply.status}"


class _Notification:
    def __init__(self, url: str) -> None:
        self.label = f"{url.partition('://')[0][:16]} {_tag(url)}"
        self._url = url

    async def send(self, alert: AlertRecord) -> str | None:
        return await asyncio.to_thread(self._notify, alert)

    def _notify(self, alert: AlertRecord) -> str | None:
        import apprise  # it takes over a second to import

        service = apprise.Apprise()
        if not service.add(self._url):
            return "Apprise does not understand this URL"
        title = f"Steptape: {alert.kind.replace('_', ' ')}"
        body = f"{inert(alert.message)}\n{alert.link}"
        sent = service.notify(body, title, apprise.NotifyType.WARNING, apprise.NotifyFormat.TEXT)
        return None if sent else "the service did not accept it"
