"""Tool rules: whether a call is allowed, denied or needs a person. No I/O."""

import json
import math
import re
from collections.abc import Sequence
from fnmatch import translate
from functools import lru_cache
from typing import Any

import jsonschema_rs
from msgspec import Struct

from steptape.proxy.settings import Tools
from steptape.proxy.values.judgement import Action, Ruling
from steptape.tracer import jsontext
from steptape.tracer.conversation import Tool, ToolCall

_NAMESPACE_END = re.compile(r"__|[./:]")


class _Rule(Struct, frozen=True):
    label: str
    pattern: re.Pattern[str]
    action: Action
    when: Any
    reason: str | None


class Policy:
    def __init__(self, settings: Tools) -> None:
        self.settings = settings
        self._rules = [
            _Rule(
                rule.match,
                re.compile(translate(_plain(rule.match))),
                rule.action,
                None if rule.when is None else jsonschema_rs.validator_for(rule.when, offline=True),
                rule.reason,
            )
            for rule in settings.rules
        ]
        self.is_active = bool(self._rules) or settings.default != "allow" or settings.validate_arguments
        self.may_ask = "ask" in (settings.default, *(rule.action for rule in self._rules))

    def judge(self, call: ToolCall, offered: Sequence[Tool] | None) -> Ruling:
        """`offered` is what the app declared, or None where there is nothing to validate against."""
        ruling = self._first_match(call)
        if ruling.action == "deny" or not self.settings.validate_arguments or offered is None:
            return ruling
        problem = _breach_of_declaration(call, offered)
        return Ruling("deny", "validate", problem) if problem else ruling

    def may_allow(self, name: str) -> bool:
        """Whether a call to this tool could pass, with some arguments."""
        for rule in self._rules_for(name):
            if rule.when is None or rule.action != "deny":
                return rule.action != "deny"
        return self.settings.default != "deny"

    def _first_match(self, call: ToolCall) -> Ruling:
        mismatch = ""
        for rule in self._rules_for(call.full_name):
            if rule.when is not None:
                try:
                    arguments = _strict_object(call.arguments)
                except ValueError as error:
                    return Ruling("deny", rule.label, f"the rule '{rule.label}' cannot check it, as {error}")
                if problem := _first_error(rule.when, arguments):
                    mismatch = problem if rule.action == "allow" else mismatch
                    continue
            said = {"allow": "allows it", "deny": "denies it", "ask": "asks a person"}[rule.action]
            because = f" ({rule.reason})" if rule.reason else f" ({mismatch})" if mismatch else ""
            return Ruling(rule.action, rule.label, f"the rule '{rule.label}' {said}{because}")
        because = f" ({mismatch})" if mismatch else ""
        default = self.settings.default
        return Ruling(default, "default", f'no rule allows it{because}, and the default is "{default}"')

    def _rules_for(self, name: str) -> list[_Rule]:
        names = _spellings(name)
        return [rule for rule in self._rules if any(rule.pattern.match(spelling) for spelling in names)]


def _plain(name: str) -> str:
    return _NAMESPACE_END.sub("__", name.strip().casefold())


@lru_cache(maxsize=1024)
def _spellings(name: str) -> list[str]:
    """mcp__files__delete also answers to files__delete and delete, and mcp_files_delete likewise."""
    plain = _plain(name[-512:])
    separator = "_" if plain.startswith("mcp_") and "__" not in plain else "__"
    parts = plain.split(separator, 2 if separator == "_" else -1)
    return [separator.join(parts[start:]) for start in range(len(parts))]


def _strict_object(text: str) -> dict[str, Any]:
    """Parsers disagree on duplicate keys and NaN, so the app might read what a rule did not."""

    def without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise ValueError("its arguments have the same key twice")
        return members

    def finite(number: str) -> float:
        if not math.isfinite(float(number)):
            raise ValueError(f"its arguments are not valid JSON ({number})")
        return float(number)

    try:
        arguments = json.loads(
            text, object_pairs_hook=without_duplicates, parse_constant=finite, parse_float=finite
        )
    except (json.JSONDecodeError, RecursionError):
        raise ValueError("its arguments are not valid JSON") from None
    if not isinstance(arguments, dict):
        raise ValueError("its arguments are not a JSON object")
    readable: dict[str, Any] = jsontext.loads(text)  # the validator cannot take half an emoji
    return readable


def _first_error(validator: Any, arguments: dict[str, Any]) -> str | None:
    error = next(iter(validator.iter_errors(arguments)), None)
    if error is None:
        return None
    where = ".".join(map(str, error.instance_path))
    return f"{where + ': ' if where else ''}{error.message}"[:300]


def _breach_of_declaration(call: ToolCall, offered: Sequence[Tool]) -> str | None:
    tool = next((tool for tool in offered if tool.full_name == call.full_name), None)
    if tool is None and call.namespace == call.name:  # how Responses calls a tool that was searched for
        tool = next((tool for tool in offered if tool.full_name == call.name), None)
    if tool is None:
        is_in_set = any(tool.name == "*" and tool.namespace == call.namespace for tool in offered)
        return None if is_in_set else "the app never offered this tool"
    if tool.schema is None:
        return None
    try:
        problem = _first_error(
            _declared_validator(jsontext.dumps(tool.schema)), _strict_object(call.arguments)
        )
    except ValueError as error:
        return str(error)
    return problem and f"its arguments break the schema that the app declared ({problem})"


@lru_cache(maxsize=512)
def _declared_validator(schema: str) -> Any:
    try:
        return jsonschema_rs.validator_for(jsontext.loads(schema), offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(
            f"the schema that the app declared is unusable ({str(error).splitlines()[0]})"
        ) from None
