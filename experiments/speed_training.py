"""Roll-outs and whole iterations, beside Gymnasium, EnvPool and Stable-Baselines3."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from timing import duration, in_turns, medians, print_table

import gp_rl
from gp_rl.envs.making import make_simulator
from gp_rl.envs.rollout import roll_out
from gp_rl.pg.agent.update import MINIBATCHES
from gp_rl.pg.config import Learning

EPISODES, STEPS, TASK = 64, 1000, "HalfCheetah-v4"
METHODS: dict[str, dict[str, Any]] = {
    "`full`": {"method": "full"},
    "`posterior`, 100 scores for 120 iterations": {"feedback": "episode", "budget": 100},
    "`posterior`, a score every iteration": {"feedback": "episode", "paid": 1},
    "`kq-reward`": {"method": "kq-reward"},
    "`kq-return`": {"method": "kq-return"},
}


def steps_a_second(task: str) -> dict[str, float]:
    """With the same random actions. Ours also keeps every step, and resets in Python."""
    import envpool

    actions = np.random.default_rng(0).uniform(
        -1, 1, (256, EPISODES, *gym.make(task).action_space.shape)
    )
    actions, simulator = actions.astype(np.float32), make_simulator(task, EPISODES)
    counted = {}

    def ours() -> None:
        counted["gp_rl"] = 0
        for seed in range(0, 10**6, EPISODES):
            drawn, seeds = iter(actions), range(seed, seed + EPISODES)

            def act(observations: np.ndarray, drawn: Any = drawn) -> tuple[np.ndarray, np.ndarray]:
                return (next(drawn)[: len(observations)],) * 2

            rolled, _ = roll_out(simulator, act, list(map(str, seeds)), seeds, len(actions))
            counted["gp_rl"] += len(rolled.actions)
            if counted["gp_rl"] >= EPISODES * len(actions):
                return

    def theirs(name: str, env: Any) -> None:
        env.reset()
        counted[name] = 0
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            counted[name] += EPISODES - (terminated | truncated).sum()  # the next is only a reset

    threads = torch.get_num_threads()
    peers = {
        "Gymnasium, sync": gym.make_vec(task, EPISODES, "sync"),
        "Gymnasium, async": gym.make_vec(task, EPISODES, "async"),
        "EnvPool": envpool.make_gymnasium(task, num_envs=EPISODES, num_threads=threads),
    }
    times = medians({"gp_rl": ours} | {n: partial(theirs, n, env) for n, env in peers.items()}, 5)
    for env in peers.values():
        env.close()
    return {name: counted[name] / seconds for name, seconds in times.items()}


def rollouts(device: str) -> None:
    def rows() -> Iterator[list[str]]:
        for task in ("Hopper-v4", TASK):
            rates = steps_a_second(task)
            for name, rate in rates.items():
                yield [task, name, f"{rate:,.0f}", f"{rates['gp_rl'] / rate:.2f}"]

    print_table(["task", "by", "steps a second", "gp_rl is faster by"], rows())


def trainer(device: str, **settings: Any) -> gp_rl.Trainer:
    return gp_rl.Trainer(TASK, episodes=EPISODES, device=device, planned_iterations=120, **settings)


def stable_baselines(device: str) -> Any:
    """The same networks, batch, minibatches and epochs, in one process, which is its faster way."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.vec_env import VecNormalize

    model = PPO(
        "MlpPolicy",
        VecNormalize(make_vec_env(TASK, EPISODES), norm_reward=False),
        n_steps=STEPS,
        batch_size=EPISODES * STEPS // MINIBATCHES,
        n_epochs=Learning.policy_epochs,
        policy_kwargs={"net_arch": list(Learning.hidden)},
        device=device,
    )
    model.set_logger(Logger(os.devnull, []))
    return model


def ppo(device: str) -> None:
    ours, theirs, objectives = trainer(device, method="full"), stable_baselines(device), []
    update = ours.agent.update
    ours.agent.update = lambda *given: objectives.append(given) or update(*given)
    rivals: dict[str, list[Callable[[], Any]]] = {
        "a whole iteration": [
            partial(ours.learn, 1),
            partial(theirs.learn, EPISODES * STEPS, reset_num_timesteps=False),
        ],
        "its update alone": [lambda: update(*objectives[-1]), theirs.train],
    }
    times = {work: medians(dict(zip("ab", pair, strict=True)), 3) for work, pair in rivals.items()}
    print_table(
        ["PPO", "gp_rl", "Stable-Baselines3", "gp_rl is faster by"],
        (
            [w, duration(t["a"]), duration(t["b"]), f"{t['b'] / t['a']:.2f}"]
            for w, t in times.items()
        ),
    )


def methods(device: str) -> None:
    rivals = {name: partial(trainer(device, **given).learn, 1) for name, given in METHODS.items()}
    times = in_turns(rivals, 24)
    ratios = {name: seconds / times["`full`"] for name, seconds in times.items()}
    print_table(
        ["method", "mean iteration", "ratio to `full`", "lowest and highest"],
        (
            [
                name,
                duration(times[name].mean()),
                f"{times[name].sum() / times['`full`'].sum():.2f}",
                f"{each.min():.2f} to {each.max():.2f}",
            ]
            for name, each in ratios.items()
        ),
    )
