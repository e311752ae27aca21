"""A solution as named arrays, and back. docs/runs.md lists the names."""

from typing import Any

import numpy as np

from gp_rl.kernels.inducing import Basis
from gp_rl.reps.config import Search
from gp_rl.reps.embedding import ConditionalEmbedding
from gp_rl.reps.policy import GPPolicy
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


def solution_state(solution: Solution) -> State:
    model = solution.embedding.regression
    return join(
        state_kernel=solution.kernels.state.state(),
        model_kernel=solution.kernels.model.state(),
        scales={"state": solution.basis.kernel.scale, "model": model.kernel.scale},
        units=solution.units._asdict(),
        value={"points": solution.basis.points},
        embedding=model.state(),
        ending=solution.ending.state() if solution.ending else {},
        bellman=solution.bellman._asdict(),
        weighting=solution.weighting._asdict(),
        policy=solution.policy.regression.state(),
    )


def restore_solution(state: State, fresh: Kernels, search: Search) -> Solution:
    def fields(prefix: str) -> dict[str, Any]:
        return {name: array[()] for name, array in section(state, prefix).items()}

    kernels = Kernels(
        fresh.state.restored(section(state, "state_kernel")),
        fresh.model.restored(section(state, "model_kernel")),
    )
    on_states = kernels.state.frozen.scaled(float(state["scales.state"]))
    on_inputs = kernels.model.frozen.scaled(float(state["scales.model"]))
    model = restore_regression(on_inputs, section(state, "embedding"))
    actor = restore_regression(on_states, section(state, "policy"))
    bellman = Bellman(**fields("bellman"))
    return Solution(
        kernels,
        Units(**fields("units")),
        Basis(on_states, state["value.points"]),
        ConditionalEmbedding(model),
        restore_regression(on_inputs, section(state, "ending")) if bellman.end_rate else None,
        bellman,
        Weighting(**fields("weighting")),
        GPPolicy(actor, search.min_variance, search.curiosity),
    )
