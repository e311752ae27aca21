"""What `RewardModel.wrap` adds to a step, and Stable-Baselines3's SAC on the learnt reward.

    python experiments/learnt_reward.py sac speed

SAC needs the `bench` extra. The tables are those of docs/reward-model.md.
"""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from runner import Run, make_parser, read, run_missing

import gp_rl

TASK, BUDGET, SAC_STEPS, SEEDS = "Pendulum-v1", 30, 6000, range(3)
ARMS = {"the true reward": {"learnt": False}, f"learnt from {BUDGET} scores": {"learnt": True}}


def sac(arm: str, settings: dict[str, Any], seed: int) -> Run:
    from stable_baselines3 import SAC
    from stable_baselines3.common.evaluation import evaluate_policy

    env = gym.make(TASK)
    if settings["learnt"]:
        trainer = gp_rl.Trainer(TASK, feedback="episode", budget=BUDGET, paid=6, seed=seed)
        env = trainer.learn(BUDGET // 6).reward_model.wrap(env)
    agent = SAC("MlpPolicy", env, 1e-3, policy_kwargs={"net_arch": [64, 64]}, seed=seed)
    (judge := gym.make(TASK)).reset(seed=1000)
    before = evaluate_policy(agent, judge, 20, warn=False)[0]
    judge.reset(seed=1000)
    after = evaluate_policy(agent.learn(SAC_STEPS), judge, 20, warn=False)[0]
    return {"arm": arm, "seed": seed, "before": float(before), "return": float(after)}


def step_seconds(env: gym.Env, steps: int = 1000) -> float:
    """With the ends of episodes, where the whole score is predicted."""
    env.action_space.seed(0)
    env.reset(seed=0)
    actions, started = [env.action_space.sample() for _ in range(steps)], time.process_time()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return (time.process_time() - started) / steps


def parts(episode: gp_rl.Episode) -> dict[str, Any]:
    return {"height": episode.observations[1:, 0], "effort": np.square(episode.actions).sum()}


def speed() -> None:
    print("| task | reward | steps | bare, ms | added by `wrap`, ms |\n" + "|---" * 5 + "|")
    for task, steps, reward, kind in (
        ("HalfCheetah-v5", 1000, None, "a sum"),
        (TASK, 200, None, "a sum"),
        (TASK, 200, lambda episode: episode.observations[-1, 0], "the last state"),
        (TASK, 200, parts, "two components"),
        (TASK, 10, None, "a sum"),
    ):
        trainer = gp_rl.Trainer(
            task, reward, feedback="episode", horizon=steps, episodes=16, paid=8
        )
        envs = gym.make(task, steps), trainer.learn(4).reward_model.wrap(gym.make(task))
        bare, wrapped = 1000 * np.min([list(map(step_seconds, envs)) for _ in range(5)], 0)
        print(f"| {task} | {kind} | {steps} | {bare:.3f} | {wrapped - bare:.3f} |", flush=True)


if __name__ == "__main__":
    how = make_parser(__doc__, ["sac", "speed"]).parse_args()
    if "sac" in how.suites:
        run_missing("learnt-reward", ARMS, SEEDS, sac, how)
        for arm in ARMS:
            runs = [run for run in read("learnt-reward") if run["arm"] == arm]
            each = ("; ".join(f"{run[key]:.0f}" for run in runs) for key in ("before", "return"))
            print(f"| {arm} | {' | '.join(each)} |")
    if "speed" in how.suites:
        speed()
