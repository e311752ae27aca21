"""Algorithm 1, lines 3 to 7: from a window of samples to a policy."""

import numpy as np

from gp_rl.kernels.inducing import Basis
from gp_rl.reps.config import MODEL_RIDGE, VALUE_RIDGE, Search
from gp_rl.reps.dual import solve_dual
from gp_rl.reps.embedding import ConditionalEmbedding
from gp_rl.reps.kernels import TrainableKernel
from gp_rl.reps.memory import Samples
from gp_rl.reps.policy import GPPolicy
from gp_rl.reps.regression import ExactRegression, InducingRegression, Regression, likeliest_noise
from gp_rl.reps.solution import Bellman, Kernels, Solution, Weighting
from gp_rl.reps.units import Units, model_inputs

FIRST_KERNEL_STEPS, KERNEL_STEPS = 100, 10


def fit(
    samples: Samples,
    kernels: Kernels,
    earlier: Units | None,
    search: Search,
    exact: bool,
    rng: np.random.Generator,
) -> Solution:
    if earlier is None:
        units = Units.first(samples.observations, bool(search.images), rng)
    else:
        units = earlier.following(samples.observations, bool(search.images))
    states, next_states = map(units.states, (samples.observations, samples.next_observations))
    inputs = model_inputs(states, samples.actions)

    first = earlier is None
    if search.fit_kernels:
        targets = value_targets(samples, search.gamma)
        kernels = kernels._replace(state=tuned(kernels.state, states, targets, first, search, rng))
    basis = kernels.state.basis(states, search.state_points, rng)
    features = basis(states)
    bellman = bellman_for(samples, features, search.gamma)
    moves = basis(next_states) - features

    if search.fit_kernels:
        kernels = kernels._replace(model=tuned(kernels.model, inputs, moves, first, search, rng))
    model_basis = kernels.model.basis(inputs, search.model_points, rng)
    model, ending = fit_dynamics(model_basis, inputs, moves, samples.terminated, search, exact)

    terms = bellman.terms(
        samples.rewards, features, model.mean(inputs), ending.mean(inputs) if ending else None
    )
    dual = solve_dual(*terms, search.epsilon, VALUE_RIDGE / len(states))
    log_cap = float(np.log(dual.weights.max()))
    weighting = Weighting(
        dual.coefficients, dual.temperature, dual.baseline, log_cap, dual.divergence
    )

    data = samples.draws, dual.weights, search.policy_noise
    actor: Regression
    if exact:
        actor = ExactRegression(basis.kernel, states, *data, search.device)
    else:
        actor = InducingRegression.fit(basis, features, *data)
    policy = GPPolicy(actor, search.min_variance, search.curiosity)
    embedding = ConditionalEmbedding(model)
    return Solution(kernels, units, basis, embedding, ending, bellman, weighting, policy)


def tuned(
    kernel: TrainableKernel,
    inputs: np.ndarray,
    targets: np.ndarray,
    first: bool,
    search: Search,
    rng: np.random.Generator,
) -> TrainableKernel:
    steps = FIRST_KERNEL_STEPS if first else KERNEL_STEPS
    return kernel.trained(inputs, targets, steps, search, rng)


def value_targets(samples: Samples, gamma: float) -> np.ndarray:
    """Actions too: the policy shares the value's kernel, and returns alone collapse deep ones."""
    returns = discounted_returns(samples, gamma)
    return np.column_stack([returns / (returns.std() or 1.0), samples.draws])


def fit_dynamics(
    basis: Basis,
    inputs: np.ndarray,
    moves: np.ndarray,
    terminated: np.ndarray,
    search: Search,
    exact: bool,
) -> tuple[Regression, Regression | None]:
    """Models of the features' change where an episode goes on, and of whether it ends.

    A model that overfits would make REPS favour samples that were only lucky, so each gets the
    ridge with the highest marginal likelihood.
    """
    features, ones, ending = basis(inputs), np.ones(len(inputs)), None
    if terminated.any():
        ends = (terminated - terminated.mean())[:, None]
        ridge = likeliest_noise(features, ends, MODEL_RIDGE)
        ending = InducingRegression.fit(basis, features, ends, ones, ridge)
    going = (terminated == 0) | terminated.all()
    ridge = likeliest_noise(features[going], moves[going], MODEL_RIDGE)
    data = moves[going], ones[going], ridge
    if exact:
        return ExactRegression(basis.kernel, inputs[going], *data, search.device), ending
    return InducingRegression.fit(basis, features[going], *data), ending


def bellman_for(samples: Samples, features: np.ndarray, gamma: float) -> Bellman:
    """Where the samples start and restart, and what a termination costs.

    Discounting from the first state alone would put all weight on the head of a long episode,
    further from the samples than ε allows. So an episode restarts every 2 / (1 − γ) steps.

    After a termination the next state is a fresh start. By itself that would make ending free,
    so it forfeits the mean reward of the γ / (1 − γ) steps that pass until a restart.
    """
    restarts = samples.ages % round(2 / (1 - gamma)) == 0
    restart = features[restarts].mean(0) if restarts.any() else features[0]
    starts = samples.ages == 0
    start = features[starts].mean(0) if starts.any() else restart
    idle = gamma / (1 - gamma)
    rate = samples.rewards.sum() / (len(features) + idle * samples.terminated.sum())
    return Bellman(gamma, float(idle * rate), float(samples.terminated.mean()), start, restart)


def discounted_returns(samples: Samples, gamma: float) -> np.ndarray:
    """A stand-in for the value (n,). An episode that is cut short goes on at its last reward."""
    returns, later = np.empty(len(samples.rewards)), 0.0
    goes_on = np.append(samples.ages[1:] > 0, False)
    for row, reward in reversed(list(enumerate(samples.rewards))):
        if not goes_on[row]:
            later = 0.0 if samples.terminated[row] else reward / (1 - gamma)
        returns[row] = later = reward + gamma * later
    return returns
