"""Every setting, with its default. `config.py` reads them from flags, variables and the file."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import jsonschema_rs
import platformdirs
import re2
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

RESERVED_NAMES = frozenset({"s", "r", "k", "mcp", "ui", "api", "healthz", "metrics"})


def _http_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL that starts with http:// or https://")
    return url.strip()


def _pattern(pattern: str) -> str:
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"is not an RE2 pattern: {error.args[0].decode()}") from None
    return pattern


def _schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"is not a usable JSON Schema: {str(error).splitlines()[0]}") from None
    return schema


def _path_segment(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
        raise ValueError("a name has letters, digits, '.', '-' and '_', and starts with a letter or digit")
    return name.lower()


def _upstream_name(name: str) -> str:
    if name.lower() in RESERVED_NAMES:
        raise ValueError(f"/{name}/ is one of Steptape's own paths, so it cannot name an upstream")
    return _path_segment(name)


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Action = Annotated[Literal["block", "alert"], AnyCase]
Role = Literal["app", "viewer", "approver", "admin"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _keys_in_any_case(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        lowered = {str(key).lower(): value for key, value in values.items()}
        if len(lowered) < len(values):
            raise ValueError("has the same key twice, in different letter case")
        return lowered


class Upstream(Section):
    url: HttpUrl
    priced_as: str | None = None
    ask_usage: bool | None = None


class Price(Section):
    """USD per million tokens. Cached tokens cost as much as input unless they are given."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class Caps(Section):
    max_steps: NonNegativeInt | None = None
    max_total_tokens: NonNegativeInt | None = None
    max_cost_usd: NonNegativeFloat | None = None

    @property
    def is_set(self) -> bool:
        return (self.max_steps, self.max_total_tokens, self.max_cost_usd) != (None, None, None)


class Budget(Caps):
    name: str = ""
    per: Annotated[Literal["turn", "session", "user", "key", "all"], AnyCase] = "session"
    window: Annotated[Literal["hour", "day", "week", "month"] | None, AnyCase] = None
    alert_at: list[Annotated[float, Field(gt=0, le=1)]] = []
    action: Action = "block"

    @model_validator(mode="after")
    def _is_meaningful(self) -> Self:
        if not self.is_set:
            raise ValueError("needs max_steps, max_total_tokens or max_cost_usd")
        if self.window and self.per in ("turn", "session"):
            raise ValueError(f'window is for per = "user", "key" or "all", not "{self.per}"')
        return self

    @property
    def label(self) -> str:
        return self.name or "-".join(filter(None, ("per", self.per, self.window)))


class Loops(Section):
    max_repeats: Annotated[int, Field(ge=2, le=100)] = 5
    max_tool_errors: PositiveInt = 3
    action: Action = "alert"


class Context(Section):
    max_tool_result_tokens: PositiveInt | None = None
    keep_recent_results: NonNegativeInt = 3


class ToolRule(Section):
    match: str
    action: Annotated[Literal["allow", "deny", "ask"], AnyCase]
    when: Annotated[dict[str, Any], AfterValidator(_schema)] | None = None
    reason: str | None = None


class Tools(Section):
    default: Annotated[Literal["allow", "deny", "ask"], AnyCase] = "allow"
    on_deny: Annotated[Literal["error", "tell_model"], AnyCase] = "error"
    max_retries: PositiveInt = 2
    validate_arguments: bool = Field(default=False, alias="validate")
    pin: bool = False
    approval_timeout_s: PositiveFloat = 240
    rules: list[ToolRule] = []


class Alerts(Section):
    webhooks: list[HttpUrl] = []
    notify: list[str] = []


class McpServer(Section):
    url: HttpUrl


class Redact(Section):
    patterns: list[Pattern] = []
    keep_content: bool = True


class Replay(Section):
    ignore: list[Pattern] = []
    """Patterns, or the ready-made `dates`, `uuids` and `tmp-paths`."""


class Limits(Section):
    max_body_mb: PositiveFloat = 64
    connect_timeout_s: PositiveFloat = 10
    idle_timeout_s: PositiveFloat = 600
    shutdown_timeout_s: PositiveFloat = 60


class AccessToken(Section):
    name: str
    token: Annotated[SecretStr, Field(min_length=1)]
    role: Annotated[Role, AnyCase]


class Team(Section):
    database: SecretStr
    valkey: SecretStr


class Settings(Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 4747
    data: Annotated[Path, AfterValidator(Path.expanduser)] = Field(
        default_factory=lambda: platformdirs.user_data_path("steptape", appauthor=False)
    )
    public_url: HttpUrl | None = None
    ca_file: Path | None = None
    retention_days: PositiveFloat | None = None
    allow_unparsed: bool = False
    token: SecretStr | None = None
    tokens: list[AccessToken] = []
    allowed_hosts: list[str] = []
    allowed_origins: list[str] = []
    max_steps: NonNegativeInt | None = None
    max_total_tokens: NonNegativeInt | None = None
    max_cost: NonNegativeFloat | None = None
    upstreams: dict[Annotated[str, AfterValidator(_upstream_name)], Upstream] = {}
    prices: dict[str, Price] = {}
    budgets: list[Budget] = []
    loops: Loops = Field(default_factory=Loops)
    context: Context = Field(default_factory=Context)
    tools: Tools = Field(default_factory=Tools)
    alerts: Alerts = Field(default_factory=Alerts)
    mcp: dict[Annotated[str, AfterValidator(_path_segment)], McpServer] = {}
    redact: Redact = Field(default_factory=Redact)
    replay: Replay = Field(default_factory=Replay)
    limits: Limits = Field(default_factory=Limits)
    team: Team | None = None

    @field_validator("budgets")
    @classmethod
    def _budget_names_differ(cls, budgets: list[Budget]) -> list[Budget]:
        names = [budget.name for budget in budgets if budget.name]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"two budgets are named {min(repeated)!r}")
        return budgets
