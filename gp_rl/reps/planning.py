"""Several REPS steps for one fit, on transitions drawn from the embedding."""

from dataclasses import dataclass

import numpy as np

from gp_rl.kernels.inducing import Basis
from gp_rl.reps.config import Search
from gp_rl.reps.dual import weigh_by_state
from gp_rl.reps.dynamics import MOVE, Dynamics, Expansion, effects_of, surprise
from gp_rl.reps.fitting import tuned, value_targets
from gp_rl.reps.history import rare_rows
from gp_rl.reps.memory import Samples
from gp_rl.reps.plan import Greed, Objective, Plan
from gp_rl.reps.policy import AnnealedPolicy
from gp_rl.reps.regression import InducingRegression
from gp_rl.reps.solution import Kernels
from gp_rl.reps.units import Units, model_inputs

STATES = 1000  # that a plan is made from
POLICY_POINTS, VALUE_POINTS = 2, 4  # times `state_points`
FIRST_IMPROVEMENTS, IMPROVEMENTS = 6, 3
ACTION_PAIRS = 3  # drawn in each state
LOOK_AHEAD = 6  # simulated steps before the value takes over
VALUE_RIDGE, CONSTANT = 0.01, 10.0  # a large constant feature escapes the ridge
RESIDUAL_SHARE = 0.3
WIDEST, REACH, NARROWING = 0.5, 2.0, 0.6  # of the drawn actions
BEYOND_BOUNDS = 1.2  # draws around a mean further out would all be clipped to one action
COOLING = 0.7  # of the exploration's deviation, at each fit


def plan(
    samples: Samples,
    kernels: Kernels,
    earlier: Plan | None,
    deviation: float,
    search: Search,
    rng: np.random.Generator,
) -> Plan:
    """Improve the `earlier` policy, which explored with that `deviation`."""
    first, images = earlier is None, bool(search.images)
    if earlier is None:
        units = Units.first(samples.observations, images, rng)
    else:
        units = earlier.units.reshaped(samples.observations, images)
    objective = Objective(search.gamma, float(np.median(samples.rewards)))
    states, effects = (
        units.states(samples.observations),
        effects_of(samples, units, objective.level),
    )
    inputs = model_inputs(states, samples.actions)
    if search.fit_kernels:
        kernels = Kernels(
            tuned(kernels.state, states, value_targets(samples, search.gamma), first, search, rng),
            tuned(kernels.model, inputs, effects[MOVE], first, search, rng),
        )

    coarse = kernels.state.basis(states, search.state_points, rng)
    rows = rare_rows(coarse, states, effects, STATES, rng)
    states, inputs, effects = states[rows], inputs[rows], effects[rows]
    model_basis = kernels.model.basis(inputs, search.model_points, rng)
    dynamics = Dynamics.fit(model_basis, inputs, effects, jumps=not search.skip_jumps)
    basis = kernels.state.basis(states, VALUE_POINTS * search.state_points, rng)
    # Pivoted Cholesky orders the points, so that the first ones are spread well too.
    policy_basis = Basis(basis.kernel, basis.points[: POLICY_POINTS * search.state_points])
    missed = surprise(effects, dynamics(inputs))
    planner = Planner(dynamics, objective, basis, states, basis(states), missed)

    means = np.zeros_like(samples.draws[rows])
    if earlier:
        means = earlier.policy.regression.mean(earlier.units.states(samples.observations[rows]))
    features, noise = policy_basis(states), search.policy_noise
    counts = np.full(len(states), 2.0 * ACTION_PAIRS)
    actor = InducingRegression.fit(policy_basis, features, means, counts, noise)
    # The model knows an action's effect only about as far out as real actions have varied.
    width = min(WIDEST, REACH * deviation)
    for _ in range(FIRST_IMPROVEMENTS if first else IMPROVEMENTS):
        value = planner.evaluate(means, actor)
        targets, greed = planner.improve(means, value, width, search.epsilon, rng)
        actor = InducingRegression.fit(policy_basis, features, targets, counts, noise)
        means, width = features @ actor.coefficients, NARROWING * width

    variance = (COOLING * deviation if greed.divergence else deviation) ** 2
    policy = AnnealedPolicy(actor, search.min_variance, search.curiosity, variance)
    return Plan(kernels, units, dynamics, objective, value, greed, policy)


@dataclass(frozen=True, eq=False)
class Planner:
    """Tries other actions in n real states."""

    dynamics: Dynamics
    objective: Objective
    basis: Basis  # the value's features
    states: np.ndarray  # (n, D)
    features: np.ndarray  # (n, m): `basis` at the states
    missed: np.ndarray  # (n, D + 3): the `surprise` of the real steps

    def evaluate(self, actions: np.ndarray, actor: InducingRegression) -> Expansion:
        """The value of taking `actions` (n, A) and then following the `actor`.

        Least-squares temporal differences can have no stable solution where the policy leaves
        the data. A share of the Bellman residual's gradient steadies them.
        """
        policy = Expansion(actor.kernel, *actor.expansion(), np.zeros(()))
        effects = self._effects(actions)
        states, (returns, discounts) = self.states + effects[MOVE], self.objective.terms(effects)
        for _ in range(LOOK_AHEAD - 1):
            effects = self.dynamics.expect(states, policy(states))
            gains, going = self.objective.terms(effects)
            states, returns = states + effects[MOVE], returns + discounts * gains
            discounts = discounts * going
        constant = np.full((len(states), 1), CONSTANT)
        now = np.hstack([self.features, constant])
        later = discounts[:, None] * np.hstack([self.basis(states), constant])
        tests = (now - RESIDUAL_SHARE * later).T
        matrix = tests @ (now - later) + VALUE_RIDGE * np.eye(len(tests))
        solved = np.linalg.solve(matrix, tests @ returns)
        weights = self.basis.whitening @ solved[:-1]
        return Expansion(self.basis.kernel, self.basis.points, weights, CONSTANT * solved[-1])

    def improve(
        self,
        means: np.ndarray,
        value: Expansion,
        width: float,
        epsilon: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, Greed]:
        """Better actions (n, A): the weighted means of draws around `means`, in opposite pairs."""
        steps = width * rng.standard_normal((ACTION_PAIRS, *means.shape))
        draws = means.clip(-BEYOND_BOUNDS, BEYOND_BOUNDS) + np.concatenate([steps, -steps])
        worths = [self.objective.worth(value, self.states, self._effects(each)) for each in draws]
        weights, temperature, divergence = weigh_by_state(np.array(worths), epsilon)
        return (weights[..., None] * draws).mean(0), Greed(temperature, divergence)

    def _effects(self, actions: np.ndarray) -> np.ndarray:
        return self.dynamics.expect(self.states, actions) + self.missed
