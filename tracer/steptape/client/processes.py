"""Names a process in a way that outlasts the reuse of its pid."""

import sys
from pathlib import Path
from typing import NamedTuple, Self

import psutil


class ProcessId(NamedTuple):
    pid: int
    started: int
    """In hundredths of a second."""

    def __str__(self) -> str:
        return f"{self.pid}-{self.started}"

    @classmethod
    def of(cls, pid: int) -> Self:
        # Linux counts from boot, and the boot time that psutil adds moves whenever the clock is set.
        origin = psutil.boot_time() if sys.platform == "linux" else 0
        return cls(pid, round((psutil.Process(pid).create_time() - origin) * 100))

    @classmethod
    def parse(cls, text: str) -> Self:
        pid, _, started = text.partition("-")
        return cls(int(pid), int(started))

    @property
    def is_running(self) -> bool:
        try:
            return self.of(self.pid) == self and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


def sweep(folder: Path) -> list[Path]:
    """Of the files here that are named after a process, remove those of the dead and give the rest."""
    paths = list(folder.glob("[0-9]*-[0-9]*"))
    living = [path for path in paths if ProcessId.parse(path.stem).is_running]
    for path in set(paths) - set(living):
        path.unlink(missing_ok=True)
    return living
