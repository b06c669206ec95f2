"""What a process of Steptape's own does first."""

import gc
import io
import logging
import sys

from steptape.cli.output import plain


def set_up_process() -> None:
    # Imports and requests leave few cycles. By default the collector would look every 700 objects.
    gc.set_threshold(20_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("steptape").setLevel(logging.INFO)
    # httpx spends most of its import on a command line of its own, and does without if that fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record))
