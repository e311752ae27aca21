"""Run as a script: stops real processes at seeded points, resumes them, and prints what came out.

Each attempt is a fork, which saves importing torch again.
"""

import gc
import json
import os
import random
import resource
import signal
import sqlite3
import sys
import traceback
from contextlib import closing
from itertools import count
from pathlib import Path

import torch

import gp_rl
from gp_rl.pg import abridging
from gp_rl.reps import learners
from gp_rl.runs import blocks
from gp_rl.runs.checkpoint import read_checkpoint
from gp_rl.runs.folder import RunFolder
from tests.brief import brief_fits
from tests.toys import Homing, homing_reward, small_trainer

PARTS = {
    "runs": ("folder", "files"),
    "rewards": ("database", "ledger", "scoring"),
    "pg": ("checkpoint", "loop", "payments", "trainer"),
    "reps": ("learners", "run", "scores", "store"),
}
WATCHED = tuple(f"gp_rl/{folder}/{name}.py" for folder, names in PARTS.items() for name in names)
FULL, INTERRUPTED = 7, 8


def stop_after(lines, how):
    def trace(frame, event, argument):
        nonlocal lines
        if not frame.f_code.co_filename.endswith(WATCHED):
            return None
        if event == "line" and (lines := lines - 1) == 0:
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if how == "interrupt":
                os.kill(os.getpid(), signal.SIGINT)
            else:  # from now on, no file can grow or be written past its first bytes
                signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
                resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        return trace

    sys.settrace(trace)


def go_on(method, run, calls):
    def reward(episode):
        with closing(sqlite3.connect(run / "ledger.sqlite")) as ledger:
            (state,) = ledger.execute("SELECT state FROM ledger WHERE id = ?", [episode.id])
        os.write(calls, f"{episode.id} {state[0]}\n".encode())
        return homing_reward(episode)

    begun = (run / "config.json").exists()
    if method == "reps":
        if begun:
            return gp_rl.OnlineREPS.load(run, Homing, resume=True).resume()
        return gp_rl.OnlineREPS(Homing, out=run, min_window=100).learn(16)
    if method == "reps-scores":
        if begun:
            return gp_rl.OnlineREPS.load(run, Homing, reward=reward).resume()
        small = {"min_window": 100, "rank": 8, "state_points": 8, "model_points": 8}
        return gp_rl.OnlineREPS(Homing, out=run, reward=reward, budget=5, **small).learn(14)
    if begun:
        return gp_rl.Trainer.load(run, Homing, reward, device="cpu").resume()
    size = {"episodes": 4} if method == "full" else {"paid": 3}
    return small_trainer(method=method, reward=reward, out=run, **size).learn(4)


def attempt(method, run, calls, lines=0, how=None):
    """Whether it ran to its end."""
    if not (child := os.fork()):
        code = 0
        try:
            stop_after(lines, how)
            go_on(method, run, calls)
        except KeyboardInterrupt:
            code = INTERRUPTED
        except (OSError, gp_rl.UserError) as error:
            code = FULL if how == "full" else print(repr(error), file=sys.stderr) or 1
        except BaseException:
            code = traceback.print_exc() or 1
        os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, FULL, INTERRUPTED, -signal.SIGKILL), (method, lines, how, code)
    return code == 0


def outcome(run):
    folder = RunFolder(run)
    files = sorted({"policy", "best", "agent"} & {path.stem for path in run.iterdir()})
    tensors = [sorted(folder.policy(f"{name}.safetensors").items()) for name in files]
    if (tree := read_checkpoint(folder)) and "agent" in tree:
        tensors = [sorted(tree["agent"].items())]
    log = [{**row, "seconds": None} for row in folder.metrics()]
    return [[[name, tensor.tolist()] for name, tensor in file] for file in tensors], log


@brief_fits()
def main(method, root):
    torch.set_num_threads(1)
    learners.CHECKPOINT_SECONDS = 0
    blocks.SMALL_CHECKPOINT = abridging.LARGE_BATCH = 0  # as in a large run
    rng, (reader, writer), stops, same = random.Random(0), os.pipe(), 0, []
    go_on(method, root / "unbroken", writer)  # here, so that all forks have its lazy imports
    gc.freeze()  # or each fork copies the pages that a collection touches
    for run in (root / "a", root / "b"):
        for reach in count(1000, 150):  # grows, so that the run gets ahead, and ends
            how = rng.choice(["kill", "kill", "interrupt", "full"])
            if attempt(method, run, writer, rng.randrange(1, reach), how):
                break
            stops += 1
        same.append(outcome(run) == outcome(root / "unbroken"))
    gc.unfreeze()
    os.close(writer)
    calls = [line.split() for line in os.fdopen(reader)]
    states, repeats = sorted({s for _, s in calls}), len(calls) - 3 * len({i for i, _ in calls})
    print(json.dumps({"same": same, "stops": stops, "states": states, "repeats": repeats}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
