"""Ending a worker together with every program that its calls started."""

import ctypes
import os
import sys
import time
from contextlib import suppress

import psutil

PATIENCE = 10.0  # seconds; a process that waits for a dead disk cannot be ended
PR_SET_CHILD_SUBREAPER = 36
Identity = tuple[int, float]  # a process's id and start time, since ids are reused


def lead_own_session() -> Identity:
    """Start a POSIX session, by which `end_tree` finds programs whose parent has ended."""
    with suppress(AttributeError, PermissionError):  # on Windows, or if already a leader
        os.setsid()
    if sys.platform == "linux":  # adopt orphans, which finds even those that left the session
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    return os.getpid(), psutil.Process().create_time()


def end_tree(identity: Identity) -> None:
    """Kill that process, unless it is this one, and all that it started. Wait until they end."""
    leader, started = identity
    with suppress(psutil.Error):
        if abs(psutil.Process(leader).create_time() - started) > 1:
            return
    found = {psutil.Process()}
    # Suspend all before killing any, so that none forks or orphans a child meanwhile.
    while new := _tree(leader) - found:
        found |= new
        for process in new:
            with suppress(psutil.Error):
                process.suspend()
    found.remove(psutil.Process())
    for process in found:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + PATIENCE
    while any(map(_runs, found)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _tree(leader: int) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if pid == leader or (hasattr(os, "getsid") and os.getsid(pid) == leader):
                found.add(process := psutil.Process(pid))
                found.update(process.children(recursive=True))
    return found


def _runs(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
