from contextlib import suppress
from typing import Annotated

import typer

from steptape.cli import output
from steptape.cli.options import Config, Data, MaxCost, MaxSteps, MaxTotalTokens
from steptape.tracer.errors import ConfigError


def serve(
    host: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Default: 127.0.0.1. Any other needs STEPTAPE_TOKEN."),
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="Default: 4747. 0 takes a free one.")] = None,
    data: Data = None,
    config: Config = None,
    upstream: Annotated[
        list[str] | None, typer.Option(metavar="NAME=URL", help="Add or replace an upstream. Repeatable.")
    ] = None,
    max_steps: MaxSteps = None,
    max_total_tokens: MaxTotalTokens = None,
    max_cost: MaxCost = None,
) -> None:
    """Start the proxy, the control API and the dashboard."""
    from steptape.cli.on_demand import turn_to_serve
    from steptape.cli.serving import dashboard, prepare_process, stop_on_signals
    from steptape.proxy.config import find_config_file, load_settings
    from steptape.proxy.serving.server import Server

    flags = {
        "host": host,
        "port": port,
        "data": data,
        "upstreams": dict(map(_upstream, upstream)) if upstream else None,
        "max_steps": max_steps,
        "max_total_tokens": max_total_tokens,
        "max_cost": max_cost,
    }
    server = Server(load_settings(flags, config), dashboard)
    with turn_to_serve(server.settings.data):
        stop_on_signals(server)
        server.start()
    prepare_process()
    settings, url = server.settings, server.settings.public_url or server.url
    with suppress(OSError):  # The output may go to a file on a full disk.
        output.say(f"Steptape is serving. Dashboard: {url.rstrip('/')}/ui/")
        output.say(f"Data: {settings.data}\nSettings file: {find_config_file(config, data) or 'none'}\n")
        print_base_urls(url, server.services.access.needs_token)
    server.wait()


def print_base_urls(url: str, needs_token: bool) -> None:
    from steptape.client.environment import VENDORS

    base = url.rstrip("/") + ("/k/TOKEN" if needs_token else "")
    output.say("Point an app at it, or use `steptape run -- COMMAND`:")
    for vendor in VENDORS:
        output.say(f"  {vendor.variables[0]}={base}/{vendor.upstream}{vendor.suffix}")


def _upstream(flag: str) -> tuple[str, dict[str, str]]:
    name, separator, url = flag.partition("=")
    if not separator or "://" in name:
        raise ConfigError("--upstream takes NAME=URL, as in --upstream local=http://127.0.0.1:8080.")
    return name.strip(), {"url": url}
