"""A proxied request as it arrived: where it goes, and what may be forwarded and kept of it."""

import hashlib
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import compress
from operator import itemgetter
from typing import NamedTuple
from urllib.parse import unquote, urljoin

from msgspec import Struct, field
from msgspec.structs import force_setattr

from steptape.proxy.access import Caller
from steptape.proxy.transport.encodings import readable_only
from steptape.proxy.transport.labels import Labels
from steptape.tracer.formats.credentials import credentials_in_header, is_credential_name, key_in_subprotocol
from steptape.tracer.hosts import VERTEX_ALIAS, behind_vertex_alias
from steptape.tracer.masking.secrets import Secret
from steptape.tracer.masking.urls import (
    secrets_in_url,
)
from steptape.tracer.records import Headers

TOKEN_COOKIE = "steptape_token"
HOP_HEADERS = frozenset(
    [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ]
)
_NOT_FORWARDED = HOP_HEADERS | {"host", "content-length", "expect", "http2-settings"}
_KEY_HEADERS = ("x-api-key", "x-goog-api-key", "api-key", "authorization")
# Only headers known to be harmless are kept, since a credential can have any name.
_KEPT = re.compile(
    r"accept|content-type|user-agent|traceparent|anthropic-(version|beta)|openai-beta|x-goog-api-client"
    r"|x-stainless-.*|x-claude-code-.*|x-codex-parent-thread-id|x-openai-subagent|(session|thread)[-_]id"
    r"|x-steptape-(session|agent|user|tags)|mcp-(protocol-version|method|name)"
    r"|x-amzn-bedrock-(guardrail(identifier|version)|service-tier|performanceconfig-latency)"
)
_SIGNED_BY = re.compile(r"AWS4-\S+ Credential=([^/]+)")
_PREFIXES = re.compile(r"(?:/k/(?P<token>[^/]*))?(?:/s/(?P<session>[^/]*)|/r/(?P<replay>[^/]*))?(?P<rest>.*)")
_name_of = itemgetter(0)


class _Sorting(NamedTuple):
    """For each of a request's headers, in order, whether it is of each kind."""

    is_kept: list[bool]
    is_forwarded: list[bool]
    is_credential: list[bool]
    edited: list[int]
    """Among the forwarded ones, the places of those that do not go as they came."""


@lru_cache(maxsize=128)
def _sorting(names: tuple[str, ...]) -> _Sorting:
    """An SDK sends the same names each time."""
    is_forwarded = [name not in _NOT_FORWARDED and not name.startswith("x-steptape-") for name in names]
    return _Sorting(
        [_KEPT.fullmatch(name) is not None for name in names],
        is_forwarded,
        list(map(is_credential_name, names)),
        [
            at
            for at, name in enumerate(compress(names, is_forwarded))
            if name in ("accept-encoding", "cookie")
        ],
    )


def _sorting_of(headers: Headers) -> _Sorting:
    return _sorting(tuple(map(_name_of, headers)))


class Route(Struct, frozen=True):
    """The parts of /k/TOKEN/s/NAME/FIRST/PATH."""

    token: str | None
    session: str | None
    replay: str | None
    first: str
    path: str


def split_route(raw_path: str) -> Route:
    match = _PREFIXES.match(raw_path)
    assert match  # every part is optional
    first, slash, path = match["rest"].removeprefix("/").partition("/")
    token, session, replay = [unquote(value) if value else None for value in match.group(1, 2, 3)]
    path = slash + path
    return Route(token, session, replay, behind_vertex_alias(path) if first == VERTEX_ALIAS else first, path)


def credentials_sent(headers: Headers, path: str, token: str | None) -> list[str | Secret]:
    found: list[str | Secret] = [token] if token else []
    for name, value in compress(headers, _sorting_of(headers).is_credential):
        found += credentials_in_header(name, value)
    if "?" in path:
        found += secrets_in_url(path[path.index("?") :])
    return found


class Inbound(Struct, frozen=True, kw_only=True):
    method: str
    upstream_name: str
    path: str
    """What followed the upstream's name, with the query."""
    headers: Headers
    """Names in lower case, values as Latin-1."""
    body: bytes
    """Decoded from its content encoding."""
    caller: Caller
    encoded_body: bytes | None = None
    """The body as it came, if that differs."""
    session: str | None = None
    """The session that the path or a header pins it to."""
    labels: Labels = Labels()
    is_replay: bool = False
    rerun_of: str | None = None
    """The recorded step that Steptape itself sends again."""
    token: str | None = None
    lender: str | None = None
    """In a re-run, the name of the loan whose AWS credentials may sign it."""
    arrived_at: float = field(default_factory=time.time)
    header: dict[str, str] = {}

    def __post_init__(self) -> None:
        force_setattr(self, "header", dict(self.headers))

    @property
    def route(self) -> str:
        """The path without its query, as wire formats are told apart by."""
        return unquote(self.path.partition("?")[0])

    def key_hash(self) -> str:
        key = next(filter(None, map(self.header.get, _KEY_HEADERS)), "") or next(
            self._query_credentials(), ""
        )
        key = key or key_in_subprotocol(self.header.get("sec-websocket-protocol", "")) or ""
        if signed_by := _SIGNED_BY.match(key):
            key = signed_by[1]
        return hashlib.sha256(key.rpartition(" ")[2].encode()).hexdigest()[:16]

    def credentials(self) -> list[str | Secret]:
        return credentials_sent(self.headers, self.path, self.token)

    def forwarded_headers(self) -> list[tuple[str, str]]:
        sorting = _sorting_of(self.headers)
        forwarded = list(compress(self.headers, sorting.is_forwarded))
        for at in sorting.edited:
            name, value = forwarded[at]
            if name == "accept-encoding":
                forwarded[at] = name, readable_only(value)
            else:
                others = [pair for pair in value.split(";") if f"{TOKEN_COOKIE}=" not in pair]
                forwarded[at] = name, ";".join(others).strip()
        if token := self.token:
            return [pair for pair in forwarded if pair[1] != token and not pair[1].endswith(f" {token}")]
        return forwarded

    def redirect(self, location: str, upstream_url: str) -> str:
        """A place within the upstream is given as a relative URL, which keeps the app's every prefix."""
        base, path = upstream_url.partition("?")[0].rstrip("/"), self.path.partition("?")[0]
        base = re.sub(r"//[^/]*@", "//", base, count=1)  # a password in it is not for the app
        target = urljoin(base + path, location)
        if not target.startswith(f"{base}/"):
            return target
        return "../" * path.count("/") + self.upstream_name + target.removeprefix(base)

    def kept_headers(self) -> Headers:
        return tuple(compress(self.headers, _sorting_of(self.headers).is_kept))

    def kept_path(self) -> str:
        path, _, query = self.path.partition("?")
        kept = "&".join([pair for pair in query.split("&") if not _names_credential(pair)]) if query else ""
        return f"{path}?{kept}" if kept else path

    def _query_credentials(self) -> Iterator[str]:
        for pair in self.path.partition("?")[2].split("&"):
            if pair and _names_credential(pair):
                yield unquote(pair.partition("=")[2])


def _names_credential(pair: str) -> bool:
    return is_credential_name(unquote(pair.partition("=")[0]).lower())
