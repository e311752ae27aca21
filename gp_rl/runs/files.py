"""Files that are whole and on the disk, whenever the process or the power stops."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2, 5, 10)  # seconds, while a reader has the file open


def partial_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.partial")


def write_whole(target: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    write_partial(target, content)
    put_in_place(target)


def write_output(path: Path, content: bytes) -> None:
    """To a path of the user's, which may be a link, a pipe or a device. Those stay as they are."""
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
    """Windows refuses to replace a file that `gp-rl plot` or a virus scanner is reading."""
    for pause in (*PAUSES, None):
        try:
            partial_of(target).replace(target)
            break
        except PermissionError:
            if pause is None:
                raise
            time.sleep(pause)
    # The new name is in the folder's own data. Windows opens no folder, and needs no more.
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
