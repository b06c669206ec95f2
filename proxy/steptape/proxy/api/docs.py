"""The OpenAPI description as a page that needs no script, and nothing from another host."""

from collections.abc import Iterator
from html import escape
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

router = APIRouter(include_in_schema=False)

Schema = dict[str, Any]

HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Steptape control API</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
h2 { font: 600 1rem ui-monospace, monospace; padding-top: 1rem; border-top: 1px solid #8884 }
td { padding: 0 1.5rem .2rem 0; vertical-align: top }
</style>
<h1>Steptape control API</h1>
<p>For tools: <a href="openapi.json">openapi.json</a>. If the server has tokens, send
<code>Authorization: Bearer TOKEN</code>. An error is <code>{"error": {"message"}}</code>.</p>"""
POLICY = {"content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}


@router.get("/api/docs")
def show_docs(request: Request) -> HTMLResponse:
    description = request.app.openapi()
    models = description["components"]["schemas"]
    sections = [
        f"<h2>{method.upper()} {escape(path)}</h2><p>{_prose(operation.get('description', ''))}</p>"
        f"<table>{''.join(_inputs(operation, models))}</table>"
        for path, operations in description["paths"].items()
        for method, operation in operations.items()
    ]
    return HTMLResponse("\n".join([HEAD, *sections]), headers=POLICY)


def _inputs(operation: Schema, models: Schema) -> Iterator[str]:
    for parameter in operation.get("parameters", ()):
        yield _row(parameter["name"], parameter["in"], parameter["required"], parameter["schema"], models)
    content = operation.get("requestBody", {}).get("content", {})
    body = _resolved(content.get("application/json", {}).get("schema", {}), models)
    for name, schema in body.get("properties", {}).items():
        yield _row(name, "body", name in body.get("required", ()), schema, models)


def _row(name: str, place: str, required: bool, schema: Schema, models: Schema) -> str:
    cells = [f"`{name}`", place + ("" if required else ", optional"), _type(schema, models)]
    return "<tr>" + "".join(f"<td>{_prose(cell)}" for cell in [*cells, schema.get("description", "")])


def _type(schema: Schema, models: Schema) -> str:
    schema = _resolved(schema, models)
    if options := schema.get("anyOf"):
        return " or ".join(_type(option, models) for option in options if option.get("type") != "null")
    if fields := schema.get("properties"):
        return f"`{{{', '.join(fields)}}}`"
    return " or ".join(f"`{value}`" for value in schema.get("enum", ())) or str(schema.get("type", "any"))


def _resolved(schema: Schema, models: Schema) -> Schema:
    return dict(models[schema["$ref"].rpartition("/")[2]]) if "$ref" in schema else schema


def _prose(text: str) -> str:
    parts = escape(text).split("`")
    return "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts))
