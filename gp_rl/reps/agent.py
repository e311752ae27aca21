"""REPS as a stream of transitions: what is kept, when it is fitted, and which action follows."""

import json
import warnings
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gp_rl.compute.threads import one_thread
from gp_rl.envs.spaces import ContinuousActions, ObservationEncoder
from gp_rl.episodes import Observations
from gp_rl.errors import LARGEST, UserError
from gp_rl.kernels import Columns, KernelFactory
from gp_rl.nets.layers import seeded
from gp_rl.reps.config import PLANNING_WINDOWS, RANDOM_ROLLOUTS, WINDOW_ROLLOUTS, Search
from gp_rl.reps.exploration import Noise, matching_correlation
from gp_rl.reps.fitting import fit
from gp_rl.reps.history import RECENT_STEPS, has_changed, is_unbeaten, without_glitches
from gp_rl.reps.inputs import MAX_EXACT, finite
from gp_rl.reps.kernels import TrainableKernel
from gp_rl.reps.memory import Memory, Samples
from gp_rl.reps.plan import Plan
from gp_rl.reps.planning import plan
from gp_rl.reps.regression import State
from gp_rl.reps.solution import Kernels, Solution
from gp_rl.reps.storage import join, restore_solution, section, solution_state
from gp_rl.rewards.results import as_floats
from gp_rl.seeds import Stream, derive_seeds

FIRST_FIT_STEPS = 60  # however short the random roll-outs are
MAX_MEMORY_VALUES = 2**26  # numbers that are kept; with the next observations, 1 GB
MAX_POINTS = 2000
DEVIATION_AFTER_CHANGE = 0.5
OVERSHOOT = 1.0  # how far past a bound a draw counts, so that the mean can sit on the bound


@dataclass
class Clock:
    steps: int = 0
    episodes: int = 0  # that have ended
    age: int = 0  # steps in the current episode
    next_fit: int = 0


class Agent:
    exact: bool

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        kernel: KernelFactory | str | None,
        search: Search,
    ) -> None:
        if not isinstance(action_space, spaces.Box) or not action_space.low.size:
            raise UserError(f"REPS needs Box actions, not {action_space}; `Trainer` takes others")
        self.encoder = ObservationEncoder(observation_space)
        self.actions = actions = ContinuousActions(action_space)
        if search.planning is None:
            # Simulating images is several times slower, and learns no better.
            plans = search.refresh and not (self.exact or search.images)
            search = replace(search, planning=plans)
        self.search, self.clock = search, Clock()
        self._check_sizes()
        low, high = actions.features(np.array([actions.low, actions.high]))
        self._lowest = np.array([low, low - OVERSHOOT])  # rows: the action, its unclipped draw
        self._highest = np.array([high, high + OVERSHOOT])
        self._windows = PLANNING_WINDOWS if search.planning else 1
        room = MAX_MEMORY_VALUES // (self.encoder.size + actions.size)
        capacity = min(self._windows * search.max_window, room)
        self.memory = Memory(capacity, self.encoder.size, actions.size)
        self._noise = Noise(np.zeros(actions.size))
        state = range(self.encoder.size)
        action = range(len(state), len(state) + actions.size)
        with seeded(self._seed(Stream.AGENT)):
            shape = observation_space.shape
            parts = (Columns(state, part, state_shape=shape) for part in (range(0), action))
            self._fresh_kernels = Kernels(*(TrainableKernel.make(kernel, c) for c in parts))
        self.solution: Solution | Plan | None = None
        self._predict_rng = np.random.default_rng(self._seed(Stream.PREDICT))
        self._remember(np.zeros((1, actions.size)))

    def _check_sizes(self) -> None:
        search = self.search
        if search.min_window > search.max_window:
            raise UserError(
                f"min_window {search.min_window} is above max_window {search.max_window}"
            )
        if search.max_window * (self.encoder.size + self.actions.size) > MAX_MEMORY_VALUES:
            raise UserError(
                f"{search.max_window:,} observations of {self.encoder.size:,} numbers are more "
                f"than the {MAX_MEMORY_VALUES:,} that REPS keeps; shrink them or lower max_window"
            )
        if max(search.state_points, search.model_points) > MAX_POINTS:
            raise UserError(f"state_points and model_points must be at most {MAX_POINTS:,}")
        if self.exact and search.max_window > MAX_EXACT:
            raise UserError(f"max_window must be at most {MAX_EXACT:,} for the batch learner")
        if self.exact and not search.refresh:
            raise UserError("only the online learner can do without refresh")
        if self.exact and search.planning:
            raise UserError("only the online learner can plan")

    def predict(
        self,
        observation: Observations,
        deterministic: bool = True,
        *,
        state: None = None,
        episode_start: np.ndarray | None = None,
    ) -> tuple[np.ndarray, None]:
        """The action for one observation or a batch of them, as in Stable-Baselines3.

        REPS learns from the spread of its actions: before `update`, pass `deterministic=False`.
        """
        rng = None if deterministic else self._predict_rng
        observations, is_batch = self.encoder.as_batch(observation)
        if is_batch or rng is None:
            actions = self._act(observations, rng)[1]
            return actions if is_batch else actions[0], None
        return self._explore(self.encoder.one(observation), rng), None

    def _act(
        self, observations: Observations, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = self.encoder(observations)
        noise = None if rng is None else rng.standard_normal((len(rows), self.actions.size))
        draws = self._draw(rows, noise)
        return draws, self.actions.decode(draws)

    def _explore(self, row: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = self._noise.draw(rng, afresh=self.clock.age == 0)
        return self._remember(self._draw(row[None], noise[None]))

    def _remember(self, draws: np.ndarray) -> np.ndarray:
        action = self.actions.decode(draws)[0]
        self._last_draw, self._last_action = draws[0], action.tolist()
        return action

    def _draw(self, rows: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        """(n, D) to actions (n, A) before clipping, for standard normal `noise` or for none."""
        if self.solution is None:  # the GP's prior
            return np.zeros((len(rows), self.actions.size)) if noise is None else noise
        states, policy = self.solution.units.states(rows), self.solution.policy
        if noise is None:
            return policy.regression.mean(states)
        mean, variance = policy.moments(states)
        return mean + np.sqrt(variance) * noise

    def update(
        self,
        observation: Observations,
        action: ArrayLike,
        reward: SupportsFloat | None,
        next_observation: Observations,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        """Learn from one transition. Either flag ends the episode. Bad input changes nothing."""
        row = self.encoder.one(observation)
        ended, cut = flag("terminated", terminated), flag("truncated", truncated)
        self._take(self._sample(row, action, reward, next_observation, ended), ended or cut)

    def _sample(
        self, row: np.ndarray, action: Any, reward: Any, next_observation: Observations, ended: bool
    ) -> Samples:
        if not (isinstance(reward, float) and abs(reward) < LARGEST):
            reward = finite("reward", _squeezed(reward))
        return Samples(
            row,
            *self._applied_and_drawn(action),
            np.asarray(reward),
            self.encoder.one(next_observation),
            np.asarray(float(ended)),
            np.asarray(self.clock.age),
        )

    def _take(self, sample: Samples, is_last: bool) -> None:
        if self.solution and not self.exact:
            self.solution.absorb(sample)
        self.memory.add(sample)
        self.clock.steps += 1
        self.clock.age += 1
        if is_last:
            self._end_episode()
        if self._fit_is_due():
            self.refit()
        elif self.search.planning and not (self.solution or self.clock.steps % FIRST_FIT_STEPS):
            kept = self.memory.latest(len(self.memory))
            self._noise.correlation = matching_correlation(kept, bool(self.search.images))

    def _applied_and_drawn(self, action: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The action, and its draw before clipping: clipped targets would pull the mean inwards."""
        given = finite("action", action, *self.actions.space.shape)
        scaled = self.actions.features(given[None])[0]
        drawn = self._last_draw if given.tolist() == self._last_action else scaled
        applied, drawn = np.minimum(np.maximum((scaled, drawn), self._lowest), self._highest)
        return applied, drawn

    def _end_episode(self) -> None:
        self.clock.episodes += self.clock.age > 0
        self.clock.age = 0

    def _fit_is_due(self) -> bool:
        if self.solution:
            return self.search.refresh and self.clock.steps >= self.clock.next_fit
        return self._has_explored()

    def _has_explored(self) -> bool:
        clock, search = self.clock, self.search
        explored = clock.episodes >= (search.random_rollouts or RANDOM_ROLLOUTS)
        return (explored and clock.steps >= FIRST_FIT_STEPS) or clock.steps >= search.max_window

    def refit(self) -> None:
        """Choose inducing points and improve the policy now, as `update` does when it is time."""
        if not len(self.memory):
            raise UserError("there is no transition to fit")
        search, earlier, seed = self.search, self.solution, self._seed(Stream.FIT, self.clock.steps)
        window = self._window()
        samples = self.memory.latest(window if earlier else len(self.memory))
        if not np.ptp(samples.draws, axis=0).any() and earlier is None:
            message = "the actions never varied, so nothing is learnt; use deterministic=False"
            warnings.warn(message, stacklevel=1)
        elif earlier is None and (flat := self.lack_of_signal()):
            warnings.warn(flat, stacklevel=1)
        kernels = earlier.kernels if earlier else self._fresh_kernels
        with one_thread(), seeded(seed):
            rng = np.random.default_rng(seed)
            if search.planning:
                self.solution = self._planned(without_glitches(samples), kernels, rng)
                window = min(window, len(self.memory))
            else:
                units = earlier.units if earlier else None
                self.solution = fit(samples, kernels, units, search, self.exact, rng)
        self.clock.next_fit = self.clock.steps + window // search.fits_per_window

    def _window(self) -> int:
        steps = self.memory.steps_in(self._windows * WINDOW_ROLLOUTS)
        return max(steps, self._windows * self.search.min_window)

    def _planned(self, samples: Samples, kernels: Kernels, rng: np.random.Generator) -> Plan:
        earlier, search = self.solution, self.search
        if not isinstance(earlier, Plan):
            return plan(samples, kernels, None, 1.0, search, rng)
        if is_unbeaten(samples):
            return earlier
        deviation = float(np.sqrt(earlier.policy.base_variance().mean()))
        if has_changed(samples, earlier, rng):
            self.memory.keep(RECENT_STEPS)
            samples = Samples(*(array[-RECENT_STEPS:] for array in samples))
            deviation = max(deviation, DEVIATION_AFTER_CHANGE)
        return plan(samples, kernels, earlier, deviation, search, rng)

    def lack_of_signal(self) -> str | None:
        """What to tell the user if all kept rewards are the same, and no episode ended early."""
        kept = self.memory.latest(len(self.memory))
        if not len(self.memory) or np.ptp(kept.rewards) or kept.terminated.any():
            return None
        return (
            f"there is no signal: the last {len(kept.rewards)} rewards are all "
            f"{kept.rewards[0]:g}. REPS needs a reward that its actions can change"
        )

    def _seed(self, stream: Stream, count: int = 0) -> int:
        return derive_seeds(self.search.seed, stream, count)[0]

    def _state(self) -> State:
        generator = json.dumps(self._predict_rng.bit_generator.state).encode()
        drawing = {"generator": np.frombuffer(generator, np.uint8), "last": self._last_draw}
        state = join(clock=asdict(self.clock), memory=self.memory.state(), draw=drawing)
        if self.search.planning:
            state |= join(noise=asdict(self._noise))
        return state | (solution_state(self.solution) if self.solution else {})

    def _restore(self, state: State) -> None:
        self.clock = Clock(*(int(state[f"clock.{field.name}"]) for field in fields(Clock)))
        self.memory.restore(section(state, "memory"))
        self._predict_rng.bit_generator.state = json.loads(state["draw.generator"].tobytes())
        self._remember(state["draw.last"][None])
        if self.search.planning:
            self._noise = Noise(state["noise.last"], float(state["noise.correlation"]))
        if self.clock.next_fit:
            with one_thread():
                self.solution = restore_solution(state, self._fresh_kernels, self.search)


def _squeezed(reward: Any) -> Any:
    try:
        return np.squeeze(as_floats(reward))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise UserError(f"reward must hold real numbers, not {reward!r}") from error


def flag(name: str, value: Any) -> bool:
    if type(value) is not bool and (np.ndim(value) or value not in (False, True)):
        raise UserError(f"{name} must be True or False, not {value!r}")
    return bool(value)
