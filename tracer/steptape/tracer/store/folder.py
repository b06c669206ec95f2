"""The data folder: private to its owner, and held by one process at a time."""

import os
import shlex
import stat
import sys
from contextlib import suppress
from pathlib import Path

from steptape.tracer.errors import ConfigError, ConflictError

DATABASE_FILE = "steptape.duckdb"
_LOCK_FILE = "store.lock"

if sys.platform == "win32":
    import msvcrt

    _BINARY = os.O_BINARY

    def _lock(descriptor: int) -> None:
        os.lseek(descriptor, 2**20, os.SEEK_SET)  # Past the text, which others must be able to read.
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        os.lseek(descriptor, 0, os.SEEK_SET)
else:
    import fcntl

    _BINARY = 0

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def open_private(path: str | Path, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT | _BINARY, 0o600)


def hold_folder(folder: Path) -> int:
    """Create and lock it. The lock lasts until the returned descriptor is closed, or the process ends."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = open_private(folder / _LOCK_FILE, os.O_RDWR)
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise ConfigError(f"Cannot use {folder} as the data folder: {reason}.") from None
    try:
        _lock(descriptor)
    except OSError:
        holder = os.read(descriptor, 1000).decode(errors="replace") or "another process"
        os.close(descriptor)
        raise ConflictError(
            f"The data folder {folder} is in use by {holder}. Stop it, or choose another folder with --data."
        ) from None
    _claim(folder, descriptor)
    return descriptor


def _claim(folder: Path, descriptor: int) -> None:
    # Only the command's first words: later ones may hold a password.
    command = shlex.join([Path(sys.argv[0]).name, *sys.argv[1:2]])
    with suppress(OSError):  # A mounted volume may have another owner.
        if not folder.stat().st_mode & stat.S_ISVTX:  # Never lock others out of a folder such as /tmp.
            folder.chmod(0o700)
    with suppress(OSError):  # A full disk must not stop the start.
        os.ftruncate(descriptor, 0)
        os.write(descriptor, os.fsencode(f"process {os.getpid()} ({command})"))
