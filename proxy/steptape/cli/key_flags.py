"""The flags that say where a step is sent again, and with which key."""

import os
from typing import Annotated

import typer

from steptape.tracer.errors import InputError

KeyFrom = Annotated[
    str | None,
    typer.Option(metavar="VARIABLE", help="Where the API key is. Default: the vendor's usual variable."),
]
Upstream = Annotated[str | None, typer.Option(metavar="NAME", help="Default: the recorded one.")]


def key_for(variable: str | None, upstream: str) -> str | None:
    from steptape.client.launch import key_variables

    if variable and not os.environ.get(variable):
        raise InputError(
            "--key-from takes the name of a variable that holds the key, and that one is not set."
        )
    return next(filter(None, map(os.environ.get, [variable] if variable else key_variables(upstream))), None)
