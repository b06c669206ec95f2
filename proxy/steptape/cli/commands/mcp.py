import re
from typing import Annotated

import typer

from steptape.cli.options import Command, Config, Data, Url
from steptape.tracer.errors import InputError


def mcp(
    command: Command,
    name: Annotated[str, typer.Option(metavar="NAME", help="The server's name in rules and recordings.")],
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Wrap a stdio MCP server, to record, guard and replay its calls. Exits as the server does."""
    from steptape.cli.mcp.finding import Finder
    from steptape.cli.mcp.wrapper import wrap

    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
        raise InputError("--name must start with a letter or digit, and have only those, '.', '-' and '_'.")
    raise typer.Exit(wrap(name.lower(), command, Finder(url, data, config)))
