"""Rewards that workers can import quickly. An episode's id says what its call does."""

import os
import time
from pathlib import Path


def scripted(episode):
    what, _, note = episode.id.partition(" ")
    if note:
        with Path(note).open("a") as file:
            print(os.getpid(), file=file)
    if what == "exit":
        os._exit(1)
    if what == "hang":
        time.sleep(600)
    if what == "raise":
        raise KeyError("mesh")
    episode.actions[:] *= 2
    return episode.actions.sum()
