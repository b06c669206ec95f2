"""The variables that point an unmodified program's SDKs at Steptape."""

import ipaddress
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from steptape.tracer.errors import ConfigError


class Vendor(NamedTuple):
    upstream: str
    suffix: str
    """What its SDKs expect at the end of a base URL."""
    variables: tuple[str, ...]
    key_variables: tuple[str, ...]


VENDORS = (
    Vendor("openai", "/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY",)),
    Vendor("anthropic", "", ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"), ("ANTHROPIC_API_KEY",)),
    Vendor("gemini", "", ("GOOGLE_GEMINI_BASE_URL",), ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
)


class Routing(NamedTuple):
    paths: dict[str, str]
    """For each base URL variable, what follows the run's prefix."""
    upstreams: dict[str, str]
    """The URLs that the user had set, by the name of the upstream that stands for each in this run."""


def plan_routing(environ: Mapping[str, str], server_url: str) -> Routing:
    """Keep the program's traffic, and so its keys, going wherever its own variables sent it.

    An alias that is not set follows one that is, since some frameworks would now prefer it.
    """
    routing = Routing({}, {})
    for vendor in VENDORS:
        own = {name: value for name in vendor.variables if (value := environ.get(name, "").strip())}
        paths: dict[str, str] = {}
        for name, value in own.items():
            if value not in paths:
                upstream = f"{vendor.upstream}-2" if paths else vendor.upstream
                paths[value] = _route(vendor._replace(upstream=upstream), name, value, server_url, routing)
        fallback = next(iter(paths.values()), f"/{vendor.upstream}{vendor.suffix}")
        routing.paths.update({name: paths.get(own.get(name, ""), fallback) for name in vendor.variables})
    return routing


def prefix_url(server_url: str, prefix: str, token: str | None = None) -> str:
    """`prefix` is `/s/SESSION` or `/r/REPLAY`."""
    return server_url + (f"/k/{quote(token, safe='')}" if token else "") + prefix


def run_variables(
    environ: Mapping[str, str], routing: Routing, server_url: str, base: str, session: str
) -> dict[str, str]:
    """What to add to a program's environment. `base` is the run's URL, with its token and prefix."""
    variables = {name: base + path for name, path in routing.paths.items()}
    if is_loopback(server_url) and any(name.lower() in ("http_proxy", "all_proxy") for name in environ):
        exempt = environ.get("no_proxy") or environ.get("NO_PROXY")
        hosts = exempt if exempt == "*" else ",".join(filter(None, (exempt, urlsplit(server_url).hostname)))
        variables |= {"no_proxy": hosts, "NO_PROXY": hosts}
    return variables | {"STEPTAPE_URL": server_url, "STEPTAPE_SESSION": session, "STEPTAPE_RUN_URL": base}


def dummy_keys() -> dict[str, str]:
    """For a strict replay: SDKs refuse to start without a key, and a real one must not be at hand."""
    return {name: "steptape-replay-no-key" for vendor in VENDORS for name in vendor.key_variables}


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _route(vendor: Vendor, variable: str, url: str, server_url: str, routing: Routing) -> str:
    url = url.rstrip("/")
    if not re.match(r"https?://[^/]", url, re.IGNORECASE):
        raise ConfigError(f"{variable} must be a URL that starts with http:// or https://, or be unset.")
    if (path := _path_on_server(url, server_url)) is not None:
        return re.sub(r"^(/k/[^/]+)?(/[sr]/[^/]+)?", "", path)
    root = routing.upstreams[vendor.upstream] = url.removesuffix(vendor.suffix)
    return f"/{vendor.upstream}{url.removeprefix(root)}"


def _path_on_server(url: str, server_url: str) -> str | None:
    """A variable that already names this server must not become its upstream."""
    given, server = (re.sub(r"//localhost\b", "//127.0.0.1", each, count=1) for each in (url, server_url))
    return given[len(server) :] if given.startswith(f"{server}/") else None
