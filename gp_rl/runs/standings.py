"""What was paid for and what it scored, from a folder alone. Nothing of the user's is imported."""

from typing import Any, NamedTuple

from gp_rl.episodes import COMPARISON, SCORE, VERDICTS
from gp_rl.rewards.combining import Combiner, weights_in
from gp_rl.rewards.ledger import INHERITED, Entry, Ledger
from gp_rl.runs.goals import EARLIER


class Standing(NamedTuple):
    entry: Entry
    payments: int  # the run's requests up to this one
    total: float | None  # if it has a whole result of the run's own kind, which is no comparison
    within_limits: bool  # measured to be


def weights_of(config: dict[str, Any]) -> Combiner:
    """The run's `combine`, or for a function one that needs every component."""
    weights = weights_in(config.get("combine_id")) or None
    return Combiner(weights, None, config["settings"].get("limits"))


def has_new_goal(config: dict[str, Any], checkpoint: dict[str, Any]) -> bool:
    return bool(checkpoint["goals"] != len(config.get(EARLIER, [])))


def standings(
    config: dict[str, Any], ledger: Ledger, checkpoint: dict[str, Any] | None
) -> list[Standing]:
    combiner, feedback = weights_of(config), config["settings"].get("feedback")
    kind = feedback if feedback in VERDICTS else SCORE
    by_function = bool(config.get("combine")) and not combiner.weights
    with ledger.unchanging():
        entries, revisions = ledger.standing(), ledger.revisions()
    # What a combine function made of a result is known only once the model has taken it.
    model = checkpoint and not has_new_goal(config, checkpoint) and checkpoint["reward_model"]
    taken, totals = (model["taken"], model["totals"]) if model else ({}, {})

    def total(entry: Entry) -> float | None:
        if entry.kind != kind or kind == COMPARISON:
            return None
        if not (parts := entry.components):
            return entry.score
        if by_function:
            return totals.get(entry.id) if taken.get(entry.id) == revisions[entry.id] else None
        terms = [(combiner.weight(n), parts.get(n)) for n in {*combiner.weights, *parts}]
        if any(weight and value is None for weight, value in terms):
            return None
        return sum(weight * (value or 0) for weight, value in sorted(terms, key=str))

    def keeps(value: float | None, low: float | None, high: float | None) -> bool:
        return (
            value is not None and (low is None or low <= value) and (high is None or value <= high)
        )

    found, payments = [], 0
    for entry in entries:
        payments += entry.iteration != INHERITED
        within = all(keeps(entry.components.get(n), *ends) for n, ends in combiner.limits.items())
        found.append(Standing(entry, payments, total(entry), within))
    return found
