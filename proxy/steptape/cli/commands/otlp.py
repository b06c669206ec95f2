"""`steptape export --otlp`. The command sends the spans, so its own OTEL_* variables say where to."""

from pathlib import Path

import msgspec

from steptape.cli import output
from steptape.cli.connection import connect
from steptape.tracer.errors import ConfigError
from steptape.tracer.telemetry.options import captures_content, exporter_names

_ALL = 2**31 - 1


def export_traces(session: str | None, url: str | None, data: Path | None, config: Path | None) -> None:
    """Without a session, all of them, oldest first."""
    if not exporter_names("traces"):
        raise ConfigError(
            "--otlp has nowhere to send to. Set OTEL_EXPORTER_OTLP_ENDPOINT, as in http://127.0.0.1:4318, "
            "and do not turn traces off with OTEL_SDK_DISABLED or OTEL_TRACES_EXPORTER."
        )
    from steptape.client.api import session_path
    from steptape.tracer.telemetry.sdk import send_now
    from steptape.tracer.telemetry.spans import Span

    with connect(url, data, config) as api:
        names = [session] if session else [row["id"] for row in reversed(api.sessions(_ALL))]
        paths = [session_path(name, f"spans?content={captures_content()}") for name in names]
        count = send_now(msgspec.convert(api.call("GET", path), list[Span]) for path in paths)
    output.note(f"sent {count} spans of {len(names)} session{'' if len(names) == 1 else 's'}")
