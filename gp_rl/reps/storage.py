"""A solution as named arrays, and back. docs/runs.md lists the names."""

from typing import Any

import numpy as np

from gp_rl.kernels.inducing import Basis
from gp_rl.reps.config import Search
from gp_rl.reps.dynamics import Dynamics, Expansion
from gp_rl.reps.embedding import ConditionalEmbedding
from gp_rl.reps.plan import Greed, Objective, Plan
from gp_rl.reps.policy import AnnealedPolicy, GPPolicy
from gp_rl.reps.regression import State, restore_regression
from gp_rl.reps.solution import Bellman, Kernels, Solution, Weighting
from gp_rl.reps.units import Units


def join(**sections: dict[str, Any]) -> State:
    return {
        f"{prefix}.{name}": np.asarray(value)
        for prefix, section in sections.items()
        for name, value in section.items()
    }


def section(state: State, prefix: str) -> State:
    names = (name for name in state if name.startswith(f"{prefix}."))
    return {name.removeprefix(f"{prefix}."): state[name] for name in names}


def solution_state(solution: Solution | Plan) -> State:
    if isinstance(solution, Plan):
        model_kernel = solution.dynamics.kernel
        own = join(
            dynamics=solution.dynamics.state(),
            objective=solution.objective._asdict(),
            value=solution.value.state(),
            exploration={"variance": solution.policy.variance},
        )
    else:
        model_kernel = solution.embedding.regression.kernel
        own = join(
            value={"points": solution.basis.points},
            embedding=solution.embedding.regression.state(),
            ending=solution.ending.state() if solution.ending else {},
            bellman=solution.bellman._asdict(),
        )
    return own | join(
        state_kernel=solution.kernels.state.state(),
        model_kernel=solution.kernels.model.state(),
        scales={"state": solution.policy.regression.kernel.scale, "model": model_kernel.scale},
        units=solution.units._asdict(),
        weighting=solution.weighting._asdict(),
        policy=solution.policy.regression.state(),
    )


def restore_solution(state: State, fresh: Kernels, search: Search) -> Solution | Plan:
    def fields(prefix: str) -> dict[str, Any]:
        return {name: array[()] for name, array in section(state, prefix).items()}

    kernels = Kernels(
        fresh.state.restored(section(state, "state_kernel")),
        fresh.model.restored(section(state, "model_kernel")),
    )
    on_states = kernels.state.frozen.scaled(float(state["scales.state"]))
    on_inputs = kernels.model.frozen.scaled(float(state["scales.model"]))
    units, actor = Units(**fields("units")), restore_regression(on_states, section(state, "policy"))
    if search.planning:
        variance = float(state["exploration.variance"])
        return Plan(
            kernels,
            units,
            Dynamics(on_inputs, **fields("dynamics")),
            Objective(**fields("objective")),
            Expansion(on_states, **fields("value")),
            Greed(**fields("weighting")),
            AnnealedPolicy(actor, search.min_variance, search.curiosity, variance),
        )
    model = restore_regression(on_inputs, section(state, "embedding"))
    bellman = Bellman(**fields("bellman"))
    return Solution(
        kernels,
        units,
        Basis(on_states, state["value.points"]),
        ConditionalEmbedding(model),
        restore_regression(on_inputs, section(state, "ending")) if bellman.end_rate else None,
        bellman,
        Weighting(**fields("weighting")),
        GPPolicy(actor, search.min_variance, search.curiosity),
    )
