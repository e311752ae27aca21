"""A run's open requests as files, for a scorer that is no Python function."""

import re
from contextlib import closing
from pathlib import Path

from gp_rl.envs.video import film
from gp_rl.errors import UserError
from gp_rl.rewards.ledger import OPEN, Ledger
from gp_rl.runs.folder import LEDGER, RunFolder
from gp_rl.seeds import Stream, derive_seeds

EPISODES = "episodes"


def episode_id(seed: int, iteration: int, index: int) -> str:
    """With letters, since a spreadsheet would read 1-2-3 as a date."""
    return f"s{seed}-i{iteration}-e{index}"


def open_ledger(folder: RunFolder) -> Ledger:
    if folder.config().get("command") != "train":
        raise UserError(f"{folder.path} is no `train` run, so it asks for no scores")
    return Ledger.open(folder.path / LEDGER)


def write_requests(folder: RunFolder, video: bool = False) -> dict[str, Path]:
    """The file of each open request. A video has the same name, with .gif."""
    files = {}
    with closing(open_ledger(folder)) as ledger:
        for name in ledger.ids(OPEN):
            if not (parts := re.fullmatch(r"s(\d+)-i(\d+)-e(\d+)", name)):
                raise UserError(f"the ledger in {folder.path} is damaged: it has the id {name!r}")
            (folder.path / EPISODES).mkdir(exist_ok=True)
            folder.replace(f"{EPISODES}/{name}.npz", ledger.archive(name))
            files[name] = path = folder.path / EPISODES / f"{name}.npz"
            if video and not path.with_suffix(".gif").exists():
                if (env := folder.config().get("env_id")) is None:
                    raise UserError("a video needs a run whose environment was given as an id")
                seed, iteration, index = map(int, parts.groups())
                reset = derive_seeds(seed, Stream.RESETS, iteration, index + 1)[index]
                folder.replace(f"{EPISODES}/{name}.gif", film(env, ledger.episode(name), reset))
    return files
