"""The batched path: all live episodes in one call to MuJoCo's thread pool."""

from collections.abc import Sequence
from functools import partial
from pkgutil import resolve_name

import mujoco
import numpy as np
import torch
from gymnasium.envs.mujoco import MujocoEnv
from mujoco.batch import Batch

from gp_rl.envs.mujoco_tasks import BY_TORSO, TASKS, Physics
from gp_rl.envs.simulators import Transitions


def _load_quietly(entry_point: str) -> MujocoEnv:
    """HalfCheetah's XML draws a deprecation notice, which MuJoCo would log to a file here."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        return resolve_name(entry_point)()
    finally:
        mujoco.set_mju_user_warning(handler)


class MujocoBatch:
    """Uses as many threads as torch does, so OMP_NUM_THREADS limits both."""

    takes_all_cores = True

    def __init__(self, entry_point: str, width: int, time_limit: int | None) -> None:
        self.env, self.task = _load_quietly(entry_point), TASKS[entry_point]
        self.width, self.time_limit = width, time_limit
        self.observation_space = self.env.observation_space
        self.action_space = self.env.action_space
        self._by_torso = entry_point in BY_TORSO
        threads = min(torch.get_num_threads(), width)
        self.batch = Batch(self.env.model, width, nthread=threads, persistent=self._by_torso)
        self.positions, self.velocities, self.controls, self.forces, self.sites = (
            self.batch.bind(name)
            for name in ("qpos", "qvel", "ctrl", "qfrc_constraint", "site_xpos")
        )
        self._ahead = self.batch.bind("xpos")[:, 1, 0] if self._by_torso else self.positions[:, 0]
        self.elapsed = 0

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        """Gymnasium's own reset, whose whole state is then copied into the slot."""
        self.elapsed = 0
        observations = []
        for state, seed in zip(self.batch.state, seeds, strict=False):
            observations.append(self.env.reset(seed=seed)[0])
            mujoco.mj_getState(
                self.env.model, self.env.data, state, mujoco.mjtState.mjSTATE_INTEGRATION
            )
        return np.array(observations)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Transitions:
        start = self._ahead[live] if self.elapsed else self.positions[live, 0]
        self.controls[live] = actions
        self.batch.step(live, self.env.frame_skip)
        self.elapsed += 1
        speed = (self._ahead[live] - start) / self.env.dt
        state = self.positions[live], self.velocities[live], speed, self.forces[live]
        physics = Physics(*state, self.sites[live], actions, partial(self._contact_forces, live))
        truncated = self.elapsed >= (self.time_limit or np.inf)
        return Transitions(*self.task(physics), np.full(len(live), truncated))

    def _contact_forces(self, live: np.ndarray) -> np.ndarray:
        forces = []
        for slot in live.tolist():
            data = self.batch.get_data(slot, self.env.data)
            mujoco.mj_rnePostConstraint(self.env.model, data)
            forces.append(data.cfrc_ext[1:].flatten())
        return np.array(forces)

    def masks(self, live: np.ndarray) -> list[None]:
        return [None] * len(live)

    def close(self) -> None:
        self.env.close()
