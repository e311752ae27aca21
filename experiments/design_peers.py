"""What someone with a costly scorer would use today. Each peer proposes open-loop designs.

A peer is a generator: it yields a batch of action sequences, and is sent their scores.
With `rounds`, every batch has that size. Without, the peer chooses how many to buy at once.
"""

import warnings
from collections.abc import Callable, Generator
from typing import Any

import cma
import numpy as np
import torch
from botorch.acquisition.logei import qLogExpectedImprovement
from botorch.exceptions import BotorchWarning
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf, optimize_acqf_discrete
from botorch.optim.fit import fit_gpytorch_mll_scipy
from botorch.sampling import SobolQMCNormalSampler
from design_tasks import Task
from gpytorch.kernels import RBFKernel, ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import LogNormalPrior
from scipy.interpolate import make_interp_spline

Peer = Generator[np.ndarray, np.ndarray, None]
Rng = np.random.Generator

REFIT, FIT_STEPS = 16, 25  # scores between fits, and the L-BFGS steps of a warm-started one
DRAWS = 64  # of qLogEI
SCALES = torch.logspace(-1.7, -0.3, 24)[:, None, None]  # of its starts around the best design


def spline(task: Task, knots: int | None) -> tuple[int, Callable[[np.ndarray], np.ndarray]]:
    """A design's dimension, and the map from points in [−1, 1] to actions. No knots means raw."""
    knots, width = min(knots or task.steps, task.steps), task.env().action_space.shape[0]
    curves = make_interp_spline(np.linspace(0, 1, knots), np.eye(knots), min(3, knots - 1))
    basis = curves(np.linspace(0, 1, task.steps))
    return knots * width, lambda x: (basis @ x.reshape(-1, knots, width)).clip(-1, 1)


def random_search(
    task: Task, rng: Rng, rounds: int | None, knots: int | None = None, spread: float = 1.0
) -> Peer:
    if letters := task.letters:
        while True:
            yield rng.integers(letters, size=(rounds or 1, task.steps))
    size, actions = spline(task, knots)
    while True:
        yield actions(rng.uniform(-spread, spread, (rounds or 1, size)))


def cma_es(
    task: Task,
    rng: Rng,
    rounds: int | None,
    sigma: float,
    population: int | None = None,
    parents: int | None = None,
    knots: int | None = None,
) -> Peer:
    size, actions = spline(task, knots)
    options = {"popsize": rounds or population, "CMA_mu": parents, "bounds": [-1, 1]}
    options |= {"seed": int(rng.integers(1, 2**31)), "verbose": -9}
    strategy = cma.CMAEvolutionStrategy(np.zeros(size), sigma, options)
    while True:
        points = strategy.ask()
        scores = yield actions(np.array(points))
        strategy.tell(points, list(-scores))


def offspring(
    parents: np.ndarray, count: int, letters: int, changes: float, known: np.ndarray, rng: Rng
) -> np.ndarray:
    """New sequences, each by one-point crossover and then about `changes` mutations."""
    seen, children, length = set(map(tuple, known)), [], parents.shape[1]
    while len(children) < count:
        mothers, fathers = rng.choice(parents, (2, count))
        brood = np.where(
            np.arange(length) < rng.integers(length, size=(count, 1)), mothers, fathers
        )
        shifts = rng.integers(1, letters, brood.shape) * (
            rng.random(brood.shape) < changes / length
        )
        for child in map(tuple, (brood + shifts) % letters):
            if child not in seen:
                seen.add(child)
                children.append(child)
    return np.array(children[:count])


def fittest(points: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The later of equals comes first, so that a search can drift along a plateau."""
    return points[np.argsort(scores, kind="stable")[::-1][:count]]


def evolution(
    task: Task, rng: Rng, rounds: int | None, parents: int, changes: float, initial: int = 16
) -> Peer:
    """Breeds from the best sequences so far. With one parent it is hill climbing."""
    points = rng.integers(task.letters, size=(rounds or initial, task.steps))
    scores = yield points
    while True:
        best = fittest(points, scores, parents)
        new = offspring(best, rounds or 1, task.letters, changes, points, rng)
        points, scores = np.r_[points, new], np.r_[scores, (yield new)]


class Surrogate:
    """BoTorch's default GP on the unit cube, whose hyper-parameters carry over between fits.

    Without `ard`, all inputs share one lengthscale.
    """

    def __init__(self, rng: Rng, ard: bool = True) -> None:
        torch.manual_seed(rng.integers(2**31))
        warnings.simplefilter("ignore", BotorchWarning)  # the optimisers stop early on purpose
        self.ard, self.fitted_at = ard, 0
        self.modules: dict[str, Any] = {}

    def acquisition(self, points: np.ndarray, scores: np.ndarray) -> qLogExpectedImprovement:
        if not (self.ard or self.modules):
            kernel = ScaleKernel(RBFKernel(lengthscale_prior=LogNormalPrior(2.0, 1.0)))
            kernel.base_kernel.lengthscale = 5.0
            self.modules = {"covar_module": kernel}
        x, y = torch.tensor(points).double(), torch.tensor(scores)[:, None]
        model = SingleTaskGP(x, y, **self.modules)
        if not self.fitted_at or len(y) >= self.fitted_at + REFIT:
            steps = FIT_STEPS * max((len(y) - self.fitted_at) // REFIT, 1)
            likelihood = ExactMarginalLogLikelihood(model.likelihood, model).train()
            fit_gpytorch_mll_scipy(likelihood, options={"maxiter": steps})
            self.fitted_at = len(y)
        self.modules = {n: getattr(model, n) for n in ("covar_module", "mean_module", "likelihood")}
        sampler = SobolQMCNormalSampler(torch.Size([DRAWS]))
        return qLogExpectedImprovement(model.eval(), y.max(), sampler)


def bayesian(
    task: Task,
    rng: Rng,
    rounds: int | None,
    spread: float,
    radius: float,
    effort: int,
    block: int,
    initial: int = 16,
    knots: int | None = None,
    restarts: int = 2,
) -> Peer:
    """qLogEI within `radius` of the best design, in each coordinate. A radius of 2 is no limit.

    It starts with a Sobol design in ±`spread`. Then `block` points are optimised jointly, for
    `effort` L-BFGS steps from each of the `restarts`, and a round is filled block by block.
    """
    size, actions = spline(task, knots)
    surrogate = Surrogate(rng)
    sobol = torch.quasirandom.SobolEngine(size, scramble=True, seed=int(rng.integers(2**31)))
    points = 0.5 + spread * (sobol.draw(rounds or initial, dtype=torch.double).numpy() - 0.5)
    scores = yield actions(2 * points - 1)
    while True:
        acquisition, chosen = surrogate.acquisition(points, scores), []
        best = torch.tensor(points[scores.argmax()])
        bounds = torch.stack([best - radius / 2, best + radius / 2]).clip(0, 1)
        for _ in range((rounds or block) // block):
            starts = (best + SCALES * torch.randn(len(SCALES), block, size)).clip(*bounds)
            with torch.no_grad():
                starts = starts[acquisition(starts).topk(restarts).indices]
            found, _ = optimize_acqf(
                acquisition,
                bounds,
                block,
                restarts,
                options={"maxiter": effort},
                batch_initial_conditions=starts,
                retry_on_optimization_warning=False,
            )
            chosen.append(found)
            acquisition.set_X_pending(torch.cat(chosen))
        new = torch.cat(chosen).numpy()
        points, scores = np.r_[points, new], np.r_[scores, (yield actions(2 * new - 1))]


def bayesian_sequences(
    task: Task,
    rng: Rng,
    rounds: int | None,
    generations: int,
    ard: bool,
    block: int = 2,
    initial: int = 16,
) -> Peer:
    """qLogEI on one-hot sequences. Candidates are bred from the best paid ones, and then for
    more `generations` by their own acquisition value. A batch is picked greedily from the best.
    """
    surrogate, count = Surrogate(rng, ard), rounds or block

    def one_hot(sequences: np.ndarray) -> np.ndarray:
        return np.eye(task.letters)[sequences].reshape(len(sequences), -1)

    points = rng.integers(task.letters, size=(rounds or initial, task.steps))
    scores = yield points
    while True:
        acquisition = surrogate.acquisition(one_hot(points), scores)
        parents, pool, values = fittest(points, scores, 4), points[:0], np.zeros(0)
        for _ in range(generations):
            brood = offspring(parents, 64 + 8 * count, task.letters, 2, np.r_[points, pool], rng)
            with torch.no_grad():
                worth = acquisition(torch.tensor(one_hot(brood))[:, None]).numpy()
            pool, values = np.r_[pool, brood], np.r_[values, worth]
            parents = fittest(pool, values, 4 + count)
        choices = torch.tensor(one_hot(fittest(pool, values, 16 + 2 * count)))
        found, _ = optimize_acqf_discrete(acquisition, count, choices)
        new = found.reshape(count, task.steps, -1).argmax(-1).numpy()
        points, scores = np.r_[points, new], np.r_[scores, (yield new)]


def buy(task: Task, peer: Peer, budget: int, rng: Rng) -> tuple[list[np.ndarray], list[float]]:
    """The designs that a peer pays for, and their scores. Each gets a fresh start."""
    designs, scores, told = [], [], None
    while len(scores) < budget:
        batch = peer.send(told)[: budget - len(scores)]
        told = np.array([task.score(task.play(one, int(rng.integers(2**31)))) for one in batch])
        designs.extend(batch)
        scores.extend(told.tolist())
    return designs, scores
