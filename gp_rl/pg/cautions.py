"""Reasons not to rely on a run's figures, each with what to do."""

import math

from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.inspection import lack_of_signal, told_only_when_it_happens, why_no_estimate
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.folder import Metrics

HIGH_DOUBT, NARROW = 0.3, 0.05  # the second is a share of the scores' range
LOW_COVERAGE, ENOUGH_PREDICTIONS = 0.7, 10


def cautions(
    last: Metrics, checks: list[Metrics], ledger: Ledger, combiner: Combiner, new_goal: bool
) -> list[str]:
    """`last` is the log's last row, brought up to date, and `checks` the predictions that stand.

    `new_goal` says that `combine` has changed since the last iteration.
    """
    if reason := why_no_estimate(ledger, combiner) or lack_of_signal(ledger, combiner, least=2):
        return [reason]
    best = " --best" if last.get("best_iteration") else ""
    check = f"check the policy with `gp-rl eval RUN{best} --reward MODULE:FUNCTION`"
    found = list(filter(None, [told_only_when_it_happens(ledger, combiner)]))
    if (doubt := last.get("doubt") or 0) > HIGH_DOUBT and not _best_is_known(last, checks, ledger):
        found.append(
            f"do not rely on the estimate: {doubt:.0%} of the differences between episodes are "
            f"still unknown to the model (doubt {doubt:.2f}). Pay for more scores, put all that "
            f"the scorer looks at into the observation, and {check}"
        )
    if len(checks) >= ENOUGH_PREDICTIONS and (held := coverage(checks)) < LOW_COVERAGE:
        found.append(
            f"do not rely on the interval: only {held:.0%} of the scores fell in theirs. Put all "
            f"that the scorer looks at into the observation, and {check}"
        )
    if new_goal:
        found.append(
            "the policy was trained for the earlier `combine`, and only judged by the new one; "
            "`gp-rl resume RUN --more N` trains it for that"
        )
    return found


def _best_is_known(last: Metrics, checks: list[Metrics], ledger: Ledger) -> bool:
    """At the end of a search the batch's episodes differ too little to be told apart."""
    scores = [check["paid"] for check in checks]  # combined, where the ledger has components
    scores += ledger.ranges().get("", ())[1:]
    width = last["best_high"] - last["best_low"] if last.get("best_low") is not None else math.inf
    return width < NARROW * (max(scores, default=0) - min(scores, default=0))


def coverage(checks: list[Metrics]) -> float:
    return sum(check["low"] <= check["paid"] <= check["high"] for check in checks) / len(checks)
