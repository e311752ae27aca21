"""What a run derives from its plan: how many episodes it pays for."""

import math
import warnings

from gp_rl.errors import UserError
from gp_rl.pg.config import AUTO, PAID, Plan
from gp_rl.pg.methods.base import Estimator
from gp_rl.pg.methods.pacing import Allowance


def paid_per_iteration(plan: Plan, method: type[Estimator]) -> int | str:
    if isinstance(plan.paid, int) and plan.paid > plan.episodes:
        raise UserError(f"cannot pay for {plan.paid} of {plan.episodes} episodes")
    if method.paces_itself:
        return plan.paid or AUTO
    if plan.paid == AUTO:
        raise UserError(f"paid={AUTO!r} needs the method 'posterior', not {plan.method!r}")
    if not method.pays_for_all:
        return plan.paid or min(PAID, plan.episodes)
    if plan.paid not in (None, plan.episodes):
        warnings.warn(
            f"method {plan.method!r} pays for all {plan.episodes} episodes of an iteration, "
            f"not {plan.paid}; lower `episodes` to pay for fewer",
            stacklevel=3,
        )
    return plan.episodes


def refusal_of_scores(plan: Plan, method: type[Estimator]) -> str | None:
    """Why the method cannot use scores. If the plan asks for them, that is an error now."""
    if method.takes_scores:
        return None
    reason = (
        f"the method {plan.method!r} needs a reward for each step; "
        "'posterior' and 'full' take one score an episode"
    )
    if plan.feedback == "episode":
        raise UserError(reason)
    return reason


def allowance(plan: Plan, iterations_done: int, paid_so_far: int) -> Allowance:
    budget_left = max((plan.budget or math.inf) - paid_so_far, 0)
    most = plan.paid if isinstance(plan.paid, int) else plan.episodes
    iterations_left = max((plan.planned_iterations or 0) - iterations_done, 0) or math.inf
    return Allowance(int(min(most, budget_left)), plan.paid == AUTO, budget_left, iterations_left)
