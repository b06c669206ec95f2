"""Where requests carry credentials."""

import re
from functools import lru_cache
from typing import Any

_NAME = re.compile(
    r"auth|api[-_]?key|secret|password|cookie|signature|credential|(?:^|[-_])(?:token|key|sig)$"
)
_DEPTH = 9
_BODY_NAMES = frozenset(
    ("authorization", "authorization_token", "api_key", "apikey", "apikeystring", "access_token", "key")
)
# These hold the conversation and the app's own schemas, where "key" may mean anything.
_NOT_SETTINGS = frozenset(
    [
        "messages",
        "input",
        "contents",
        "system",
        "instructions",
        "function",
        "parameters",
        "input_schema",
        "functions",
        "schema",
        "functiondeclarations",
        "function_declarations",
        "generationconfig",
        "response_format",
        "text",
        "metadata",
    ]
)


@lru_cache(maxsize=512)
def is_credential_name(name: str) -> bool:
    """Of a header or a query parameter, in lower case."""
    return name != "idempotency-key" and _NAME.search(name) is not None


def credentials_in(document: Any) -> list[str]:
    """Keys that a body hands to the provider, as for a hosted MCP server or a search index."""
    found, level = [], [document]
    for _ in range(_DEPTH):
        nested = [item for value in level if type(value) is list for item in value]
        for key, value in [pair for each in level if type(each) is dict for pair in each.items()]:
            name = key.lower()
            if type(value) is str:
                if name in _BODY_NAMES:
                    found.append(value)
            elif name in ("headers", "extra_headers") and type(value) is dict:
                found += [str(value[header]) for header in value if is_credential_name(header.lower())]
            elif name not in _NOT_SETTINGS:
                nested.append(value)
        if not (level := nested):
            break
    return found


def key_header(api: str, path: str, key: str) -> tuple[str, str]:
    """The header in which this API takes a key. Azure and Vertex, known by their paths, differ."""
    if "/deployments/" in path:
        return "api-key", key
    name = {"anthropic-messages": "x-api-key", "gemini": "x-goog-api-key"}.get(api)
    return (name, key) if name and "/locations/" not in path else ("authorization", f"Bearer {key}")
