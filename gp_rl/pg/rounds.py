"""When rounds fall due, also after a run's budget has been raised on the way."""

import math
from contextlib import closing
from dataclasses import fields, replace
from typing import Any, NamedTuple, Self

from gp_rl.errors import UserError, blame
from gp_rl.pg.config import Plan
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.folder import LEDGER, RunFolder

ITERATIONS_A_ROUND = 25  # if no end is planned
STAGE = "stage"  # in config.json
PLANNED = "budget", "rounds", "planned_iterations", "paid", "episodes"  # what may change with it


class Stage(NamedTuple):
    """What had gone when the present plan began. The rest is shared out evenly."""

    iterations: int = 0
    spent: int = 0
    rounds: int = 0

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        with blame("the run's config is damaged"):
            return cls(**{name: int(value) for name, value in config.get(STAGE, {}).items()})

    def begun(self, rounds: int, planned: int, iteration: int) -> int:
        """How many of its own `rounds` have begun by then, if the run ends at `planned`."""
        at = max(iteration - self.iterations, 0)
        return at and min((at - 1) * rounds // (planned - self.iterations) + 1, at)

    def rounds_by(self, plan: Plan, iteration: int) -> int:
        """How many of all the plan's rounds have begun by then."""
        if not (plan.rounds and plan.planned_iterations):
            return 0
        own = self.begun(plan.rounds - self.rounds, plan.planned_iterations, iteration)
        return min(self.rounds + own, plan.rounds)

    def due(self, plan: Plan, iteration: int) -> int | None:
        """What may have been spent by then, if the payments come in rounds."""
        if not (plan.budget and plan.planned_iterations and isinstance(plan.paid, int)):
            return None
        budget = plan.budget - self.spent
        rounds = plan.rounds - self.rounds if plan.rounds else math.ceil(budget / plan.paid)
        if rounds >= plan.planned_iterations - self.iterations and not plan.rounds:
            return None
        begun = self.begun(rounds, plan.planned_iterations, iteration)
        return self.spent + (
            math.ceil(begun * budget / rounds) if plan.rounds else begun * plan.paid
        )


def in_rounds(plan: Plan, stage: Stage) -> Plan:
    """A round is chosen from one batch, so that is made large enough."""
    assert plan.rounds is not None
    budget, rounds = (plan.budget or 0) - stage.spent, plan.rounds - stage.rounds
    if not 0 < rounds <= budget:
        least = stage.spent + rounds
        raise UserError(f"{plan.rounds} rounds need a budget of at least {least}")
    if plan.paid not in (None, size := math.ceil(budget / rounds)):
        raise UserError(f"{plan.rounds} rounds of this budget pay for {size} each; leave paid out")
    return replace(plan, paid=size, episodes=max(plan.episodes, size))


def stored_plan(config: dict[str, Any], checkpoint: dict[str, Any] | None) -> Plan:
    """An older folder may have its planned end only in the checkpoint."""
    settings = config["settings"]
    plan = Plan(**{f.name: settings[f.name] for f in fields(Plan) if f.name in settings})
    planned = plan.planned_iterations or (checkpoint or {}).get("planned_iterations")
    return replace(plan, planned_iterations=planned)


def settings_to_go_on(
    folder: RunFolder, config: dict[str, Any], checkpoint: Any, totals: dict[str, int | None]
) -> tuple[dict[str, Any], Stage]:
    """A folder's settings, with those new `totals` that are not None."""
    plan, stage = stored_plan(config, checkpoint), Stage.of(config)
    wanted = {name: total for name, total in totals.items() if total is not None}
    if any(getattr(plan, name) != total for name, total in wanted.items()):
        with closing(Ledger.open(folder.path / LEDGER)) as ledger:
            latest = max(checkpoint["iterations"] if checkpoint else 0, ledger.last_iteration())
            plan, stage = _replanned(plan, stage, wanted, latest, ledger.spent())
    return config["settings"] | {name: getattr(plan, name) for name in PLANNED}, stage


def check_budget(budget: int | None, spent: int) -> None:
    if budget is not None and budget <= spent:
        raise UserError(
            f"the budget is the whole run's, and {spent} are spent; give a budget above that"
        )


def _replanned(
    old: Plan, stage: Stage, wanted: dict[str, int], latest: int, spent: int
) -> tuple[Plan, Stage]:
    """With the `wanted` totals of budget, rounds and planned_iterations, at the old pace.

    `latest` is the last iteration that has begun.
    """
    plan = replace(old, **wanted)  # type: ignore[arg-type]
    check_budget(plan.budget, spent)
    planned = old.planned_iterations or max(latest, ITERATIONS_A_ROUND * (old.rounds or 0))
    if plan.rounds:
        old = replace(old, planned_iterations=planned or None)
        plan, new, end = _further_rounds(old, stage, plan, "rounds" in wanted, latest, spent)
    else:
        new, end = Stage(latest, spent), max(planned, latest)
        if old.budget and plan.budget and plan.budget > old.budget:
            end += math.ceil((plan.budget - old.budget) * planned / old.budget)
    if (end := wanted.get("planned_iterations", max(end, latest + 1))) <= latest:
        raise UserError(f"planned_iterations is the whole run's, and {latest} have begun")
    if plan.rounds and (left := plan.rounds - new.rounds) > end - new.iterations:
        if left > end - latest:
            raise UserError(f"the {left} rounds to come need at least as many iterations")
        new = new._replace(iterations=latest)
    return replace(plan, planned_iterations=end), new


def _further_rounds(
    old: Plan, stage: Stage, plan: Plan, counted: bool, latest: int, spent: int
) -> tuple[Plan, Stage, int]:
    """The next round comes when it would have. Also returns the iteration at which to end."""
    begun, start, pace = stage.rounds_by(old, latest), latest, float(ITERATIONS_A_ROUND)
    if old.rounds and old.planned_iterations:
        pace = max((old.planned_iterations - stage.iterations) / (old.rounds - stage.rounds), 1)
        start = max(latest, stage.iterations + math.ceil((begun - stage.rounds) * pace - 1e-9))
    left = (plan.rounds or 0) - begun
    if left < 1 and counted:
        raise UserError(f"rounds counts the whole run's, and {begun} have begun; give more")
    if left < 1:
        left = math.ceil(((plan.budget or 0) - spent) / int(old.paid or 1))
    new = Stage(start, spent, begun)
    plan = in_rounds(replace(plan, rounds=begun + left, paid=None), new)
    return plan, new, start + round(left * pace)
