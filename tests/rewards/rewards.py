"""Rewards that workers can import quickly. An episode's id says what its call does."""

import os
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil


class SolverError(Exception):
    def __init__(self, code, handle):
        super().__init__(f"the mesh has hole {code}")
        self.handle = handle


def survivors(note):
    """Those processes in the note that still run."""
    found = []
    for pid in map(int, note.read_text().split()):
        with suppress(psutil.NoSuchProcess):
            found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return found


def start_solvers(note):
    """Two whose parent has gone, one in another session, and one that blocks the call."""
    assert survivors(note) == [os.getpid()], "an earlier call's solver still runs"
    subprocess.run(["sh", "-c", f"sleep 45 & echo $! >> {note}"], start_new_session=True)
    os.system(f"sleep 45 & echo $! >> {note}")
    os.system(f"echo $$ >> {note}; sleep 45; touch {note}.finished")


def scripted(episode):
    what, _, note = episode.id.partition(" ")
    if note:
        with Path(note).open("a") as file:
            print(os.getpid(), file=file)
    if what == "exit":
        os.system("sleep 600 &")  # which must not hide the worker's death
    if what in ("exit", "die"):
        os._exit(1)
    if what == "hang":
        time.sleep(600)
    if what == "nap":
        time.sleep(1)
    if what == "solver":
        start_solvers(Path(note))
    if what == "grad":
        import torch

        return torch.tensor(0.25, requires_grad=True) * 3
    if what == "odd":
        raise SolverError(7, threading.Lock())
    if what == "lock":
        return 0.73, threading.Lock()
    if what == "raise":
        raise KeyError("mesh")
    episode.actions[:] *= 2
    return episode.actions.sum()
