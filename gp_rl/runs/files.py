"""Atomic, durable writes: a crash or a power cut leaves the old file or the new one."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2, 5, 10)  # seconds between tries to replace a file


def partial_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.partial")


def write_whole(target: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    write_partial(target, content)
    put_in_place(target)


def write_output(path: Path, content: bytes) -> None:
    """Write to a path of the user's. A link, a pipe or a device is written to, not replaced."""
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path.resolve(), content)


def write_partial(target: Path, content: bytes) -> None:
    try:
        with partial_of(target).open("wb") as file:
            file.write(content)
            file.flush()
            to_disk(file.fileno())
    except OSError as error:
        partial_of(target).unlink(missing_ok=True)  # on a full disk, the ledger needs the room
        raise OSError(error.errno, error.strerror, str(target)) from error


def put_in_place(target: Path) -> None:
    """Rename the partial file. It retries, since Windows cannot replace a file that is open."""
    for pause in (*PAUSES, None):
        try:
            partial_of(target).replace(target)
            break
        except PermissionError:
            if pause is None:
                raise
            time.sleep(pause)
    # A rename is durable once its folder is synced. Windows cannot do that, and need not.
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            to_disk(folder)
        finally:
            os.close(folder)


def to_disk(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)
