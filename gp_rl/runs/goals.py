"""Which rows of a log belong to which goal, in a run whose `combine` has changed."""

from collections.abc import Collection, Sequence
from typing import Any

from gp_rl.runs.folder import Metrics

EARLIER = "earlier_goals"  # in config.json: each one's `combine`, and `until` which iteration


def with_goal_ended(
    config: dict[str, Any], iterations: int, same_name: bool = False
) -> dict[str, Any]:
    """If the next goal has the `same_name`, as an edited function does, this one gets another."""
    name = f"{config['combine']} until {iterations}" if same_name else config.get("combine")
    ended = {"combine": name, "until": iterations}
    return config | {EARLIER: [*config.get(EARLIER, []), ended]}


def goal_of_rows(config: dict[str, Any], count: int) -> list[str | None]:
    """The label of `combine` for each of the first `count` iterations."""
    goals = with_goal_ended(config, count)[EARLIER]
    return [next(g["combine"] for g in goals if row < g["until"]) for row in range(count)]


def present_goal_start(config: dict[str, Any]) -> int:
    """The iterations that came before the present goal."""
    return max((goal["until"] for goal in config.get(EARLIER, [])), default=0)


def logged_with_other_weights(metrics: Sequence[Metrics], weights: dict[str, float]) -> bool:
    """An older folder can have taken new weights after its last iteration, and not noted it."""
    last = metrics[-1] if metrics else {}
    if last.get("estimated_return") is None or "components" not in last:
        return False
    terms = [weights.get(name, 0) * (mean or 0) for name, mean in last["components"].items()]
    return abs(sum(terms) - last["estimated_return"]) > 1e-6 * sum(map(abs, terms))


def standing_rows(
    metrics: Sequence[Metrics], start: int, revised: Collection[str]
) -> list[Metrics]:
    """The rows from `start` on, less the predictions of scores that have changed since."""
    return [
        row | {"predictions": [p for p in row.get("predictions", []) if p["id"] not in revised]}
        for row in metrics[start:]
    ]
