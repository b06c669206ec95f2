"""The file in a data folder by which commands find the server that owns it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from steptape.client.processes import ProcessId

FILE_NAME = "server.json"


class Address(msgspec.Struct, frozen=True):
    url: str
    process: str
    """A `ProcessId`, as text."""

    @property
    def owner(self) -> ProcessId:
        return ProcessId.parse(self.process)


def read_address(data: Path) -> Address | None:
    """None if there is no file, or if the server that wrote it was killed."""
    try:
        address = msgspec.json.decode((data / FILE_NAME).read_bytes(), type=Address)
        return address if address.owner.is_running else None
    except (OSError, ValueError):
        return None


@contextmanager
def published(data: Path, url: str) -> Iterator[None]:
    path, draft = data / FILE_NAME, data / f"{FILE_NAME}.{os.getpid()}"
    draft.touch(mode=0o600)
    draft.write_bytes(msgspec.json.encode(Address(url, str(ProcessId.of(os.getpid())))))
    draft.replace(path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
