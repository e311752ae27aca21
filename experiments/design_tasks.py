"""Design tasks: an episode is cheap to make, and a package gives it one score of order one.

It needs scikit-fem, and a score loads its own package when called. The `bench` extra has them all.
`airfoil` and `reactor` are held out: no setting of any method may be chosen by them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any

import gymnasium as gym
import heating
import numpy as np
from gymnasium.wrappers import TimeLimit

from gp_rl import Episode


class Sequence(gym.Env):
    """A design written one part at a time. It observes the last action and the time."""

    def __init__(self, steps: int, width: int, discrete: bool = False) -> None:
        self.steps, self.width, self.discrete = steps, width, discrete
        box = partial(gym.spaces.Box, -1, 1, dtype=np.float64)
        self.action_space = gym.spaces.Discrete(width) if discrete else box((width,))
        self.observation_space = box((width + 1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(self.width + 1), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.time += 1
        last = np.arange(self.width) == action if self.discrete else action
        return np.append(last, self.time / self.steps), 0.0, False, self.time == self.steps, {}


class ScatteredHeating(heating.Heating):
    """The source starts anywhere in [0.1, 0.5]²."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = np.append(self.np_random.uniform(0.1, 0.5, 2), 0.0)
        return self.state, {}


def plate(scattered: bool) -> gym.Env:
    return TimeLimit(ScatteredHeating() if scattered else heating.Heating(), heating.STEPS)


HIGH, LOW, GLASS = 2.35, 1.46, 1.52  # refractive indices
PASSED, REFLECTED = np.linspace(420, 530, 12), np.linspace(590, 700, 12)  # nm


def reflectance(thicknesses: np.ndarray, wavelength: float) -> float:
    """Of layers on glass, high and low in turn from the air's side, at normal incidence."""
    indices = [1, *np.resize([HIGH, LOW], len(thicknesses)), GLASS]
    depths = [np.inf, *thicknesses, np.inf]
    return import_module("tmm").coh_tmm("s", indices, depths, 0, wavelength)["R"]


def coating(episode: Episode) -> float:
    """The share of light that an edge filter sends the right way. A layer is 10 to 200 nm."""
    thicknesses = 105 + 95 * episode.actions[:, 0]
    passed = [1 - reflectance(thicknesses, wavelength) for wavelength in PASSED]
    reflected = [reflectance(thicknesses, wavelength) for wavelength in REFLECTED]
    return float(np.mean(passed + reflected))


DRIVE, ANHARMONICITY, DETUNINGS = 0.25, -1.2, (-0.06, 0.0, 0.06)  # radians a step


def pulse(episode: Episode) -> float:
    """A NOT gate's fidelity on a three-level transmon, averaged over the detunings.

    An action is the drive's two quadratures.
    """
    drives = DRIVE * (episode.actions[:, 0] + 1j * episode.actions[:, 1].astype(float))
    raising = drives[:, None, None, None] * np.diag(np.sqrt([1, 2]), -1)
    levels = np.outer(DETUNINGS, range(3)) + np.array([0, 0, ANHARMONICITY])
    energies, states = np.linalg.eigh(raising + levels[..., None] * np.eye(3), UPLO="L")
    gate = np.eye(3)
    for step in (states * np.exp(-1j * energies)[..., None, :]) @ states.conj().mT:
        gate = step @ gate
    return float(np.mean(np.abs(gate[:, 0, 1] + gate[:, 1, 0]) ** 2) / 4)


BASES, STRAND = "ACGU", 20
TARGET = "".join(np.random.default_rng(7).choice(list(BASES), 60))


def binding_energy(strand: str) -> float:
    return import_module("RNA").duplexfold(TARGET, strand).energy


@cache
def best_complement() -> str:
    """Of the target's stretches, the perfect complement that binds most strongly."""
    whole = "".join(BASES[3 - BASES.index(base)] for base in reversed(TARGET))
    return min((whole[i : i + STRAND] for i in range(len(whole) - STRAND + 1)), key=binding_energy)


@cache
def reference_energy() -> float:
    return binding_energy(best_complement())


def rna(episode: Episode) -> float:
    """The energy with which a strand binds the target, over that of the best perfect complement."""
    strand = "".join(BASES[int(base)] for base in episode.actions.ravel())
    return binding_energy(strand) / reference_energy()


ANGLES, REYNOLDS = np.array([2.0, 5.0, 8.0]), 1e6  # degrees
THICKNESS, MOMENT = 0.12, 0.1  # the least that the spar needs, and the most that the tail trims


def polar(actions: np.ndarray) -> dict[str, np.ndarray]:
    """An action is the Kulfan weights of camber and half thickness, from the nose to the tail."""
    camber, half = 0.1 + 0.25 * actions[:, 0], 0.16 + 0.12 * actions[:, 1]
    shape = {"upper_weights": camber + half, "lower_weights": camber - half}
    shape |= {"leading_edge_weight": 0.0, "TE_thickness": 0.0}
    analyse = import_module("neuralfoil").get_aero_from_kulfan_parameters
    x, k = np.linspace(0, 1, 101)[:, None], np.arange(8)
    bernstein = np.array([1, 7, 21, 35, 35, 21, 7, 1]) * x**k * (1 - x) ** (7 - k)
    thickness = 2 * (np.sqrt(x) * (1 - x) * bernstein @ half).max()
    return analyse(shape, ANGLES, REYNOLDS, model_size="xlarge") | {"thickness": thickness}


def airfoil(episode: Episode) -> float:
    """Mean lift over drag, in hundreds, less for a thin section or a large pitching moment.

    Each angle counts as far as NeuralFoil trusts its own analysis.
    """
    found = polar(episode.actions.astype(float))
    glide = np.mean(found["analysis_confidence"] * found["CL"] / found["CD"]) / 100
    thin = max(1 - found["thickness"] / THICKNESS, 0) / 0.25
    untrimmed = max(np.abs(found["CM"]).max() / MOMENT - 1, 0)
    return float(glide / (1 + thin**2 + untrimmed**2))


PRESSURE, RESIDENCE = 2e6, 0.02  # Pa, and seconds in each zone


@cache
def mixture() -> Any:
    return import_module("cantera").Solution("h2o2.yaml", transport_model=None)


def outflow(actions: np.ndarray) -> dict[str, float]:
    """Moles of each species for one of hydrogen, which enters a tube in four of nitrogen.

    An action is a zone's temperature, 750 to 1,000 K, and the oxygen fed to it, 0 to 1/8 mole.
    """
    cantera, gas = import_module("cantera"), mixture()
    gas.TPX = 750, PRESSURE, {"H2": 1, "N2": 4}
    moles = 5 * gas.X
    zone = cantera.IdealGasConstPressureReactor(gas, energy="off", clone=False)
    network = cantera.ReactorNet([zone])
    network.rtol, network.atol = 1e-6, 1e-12
    for heat, feed in actions.astype(float):
        moles[gas.species_index("O2")] += (feed + 1) / 16
        gas.TPX = 875 + 125 * heat, PRESSURE, moles
        zone.syncState()
        network.initial_time = 0
        network.advance(RESIDENCE)
        moles = (moles @ gas.molecular_weights) * gas.Y / gas.molecular_weights
    return dict(zip(gas.species_names, moles, strict=True))


def reactor(episode: Episode) -> float:
    """The yield of hydrogen peroxide, in per cent. Heat starts the chain, and destroys it too."""
    return float(100 * outflow(episode.actions)["H2O2"])


@dataclass(frozen=True)
class Task:
    env: Callable[[], gym.Env]
    score: Callable[[Episode], float]
    steps: int
    optimum: float | None = None  # where a design is known that nothing can beat
    held_out: bool = False

    @property
    def letters(self) -> int:
        """How many discrete actions there are, or 0 if they are continuous."""
        return int(getattr(self.env().action_space, "n", 0))

    def play(self, actions: np.ndarray, seed: int = 0) -> Episode:
        """The episode of an open-loop design. The seed chooses the start, where that varies."""
        env = self.env()
        observations = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]
        return Episode("", np.array(observations), np.array(actions), False)


TASKS = {
    "heating": Task(partial(plate, False), heating.score, heating.STEPS, optimum=1.0),
    "heating-scattered": Task(partial(plate, True), heating.score, heating.STEPS, optimum=1.0),
    "coating": Task(partial(Sequence, 12, 1), coating, 12),
    "pulse": Task(partial(Sequence, 20, 2), pulse, 20),
    "rna": Task(partial(Sequence, STRAND, len(BASES), discrete=True), rna, STRAND),
    "airfoil": Task(partial(Sequence, 8, 2), airfoil, 8, held_out=True),
    "reactor": Task(partial(Sequence, 16, 2), reactor, 16, held_out=True),
}
