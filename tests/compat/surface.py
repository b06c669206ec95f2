"""The public surface, as a flat list of names."""

import inspect

import typer

import steptape.client
from steptape.cli.main import app
from steptape.proxy.api.app import ROUTERS
from steptape.proxy.config_errors import setting_names
from steptape.proxy.relay.upstreams import BUILT_IN_URLS

VIEWS = ("sessions", "steps", "tool_calls", "alerts", "approvals", "skills", "agents", "alert_deliveries")
VIEWS += ("scores", "prompts", "problems", "problem_steps", "cache_losses")


def commands(group=None, words=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield " ".join((*words, name)), command


def routes():
    listed = [route for router in ROUTERS for route in router.routes if route.include_in_schema]
    return {(method, route.path) for route in listed for method in route.methods}


def surface(proxy):
    names = [f"setting {'.'.join(name)}" for name in setting_names()]
    names += [f"upstream {name}" for name in BUILT_IN_URLS]
    names += [f"route {method} {path}" for method, path in routes()]
    for name, command in commands():
        flags = [
            flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"
        ]
        names += [f"command {name}", *(f"command {name} {flag}" for flag in flags)]
    for view in VIEWS:
        names += [
            f"column {view}.{column}" for column in proxy.api.sql(f"SELECT * FROM {view} LIMIT 0").columns
        ]
    for name in steptape.client.__all__:
        value = getattr(steptape.client, name)
        parameters = inspect.signature(value).parameters if inspect.isfunction(value) else ()
        names += [
            f"python steptape.client.{name}",
            *(f"python steptape.client.{name}({each})" for each in parameters),
        ]
    return sorted(names)
