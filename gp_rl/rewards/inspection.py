"""Faults in well-formed results, which would otherwise show only when the budget is gone."""

from collections.abc import Collection

import numpy as np

from gp_rl.episodes import COMPARISON, Subject
from gp_rl.errors import UserError
from gp_rl.rewards.calling import Answer
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.database import DONE
from gp_rl.rewards.ledger import Ledger

NO_SIGNAL = "there is no signal"
FLAT_SCORES = 5  # warn once there are this many scores and all are equal


class Inspector:
    """Looks at each result of a reward function as it arrives."""

    def __init__(self, combiner: Combiner, max_failures: int) -> None:
        self._combiner, self._max_failures = combiner, max_failures
        self._names: set[str] | None = None  # the components that the function has returned

    def begin(self, ledger: Ledger) -> None:
        """Check `combine` against the results so far, before any further call is paid for."""
        if self._names is None:
            for name in ledger.ids(DONE) if self._combiner.given else ():
                self._combiner.check(name, ledger.rewards(name))
            self._names = ledger.returned_components()

    def check_kind(self, episode: Subject, answer: Answer) -> None:
        """Refuse a plain result where `combine` needs components, before the ledger takes it."""
        if isinstance(answer.result, np.ndarray) and np.isfinite(answer.result).all():
            self._combiner.check(episode.id, answer.result)

    def check(self, ledger: Ledger, episode: Subject, answer: Answer) -> None:
        """Check the components of a result that the ledger has recorded."""
        if not isinstance(answer.result, dict) or ledger.state(episode.id) != DONE:
            return
        earlier, names = self._names or set(), set(answer.result)
        self._names = earlier | names
        try:
            self._combiner.rehearse(episode.id, ledger.rewards(episode.id), len(episode))
            self._check_names(episode.id, names, earlier)
        except UserError as error:
            raise UserError(f"{error}. Its result is in the ledger: {answer.quoted}") from error
        check_failing_components(ledger, self._combiner, [episode.id], self._max_failures)

    def _check_names(self, episode_id: str, names: set[str], earlier: set[str]) -> None:
        """Refuse keys that come and go: an absent key usually means 0, but would be predicted."""
        expected = (set(self._combiner.weights) or earlier or names) | set(self._combiner.limits)
        if odd := sorted(filter(self._combiner.needs, names ^ expected)):
            how = "unlike the earlier ones, has" if odd[0] in names else "lacks"
            raise UserError(
                f"episode {episode_id}{',' * (odd[0] in names)} {how} the component {odd[0]!r}. "
                "Return every component each time: 0 if it did not happen, None if it was not "
                "measured. `tell` adds it to the results that lack it"
            )


def unmeasured(ledger: Ledger, combiner: Combiner) -> list[str]:
    """The components that the combination needs, and that no episode has a value for."""
    names, measured = (
        {*combiner.weights, *combiner.limits, *ledger.component_names()},
        ledger.ranges(),
    )
    return sorted(name for name in names if combiner.needs(name) and name not in measured)


def why_no_estimate(ledger: Ledger, combiner: Combiner) -> str | None:
    if not ledger.ranges():
        return "there is no estimate, since no episode has a score; the ledger has the reasons"
    if lacking := unmeasured(ledger, combiner):
        return (
            f"there is no estimate, since no episode has a value for the component {lacking[0]!r}; "
            "tell one, or give it the weight 0"
        )
    return None


def check_measured(ledger: Ledger, combiner: Combiner) -> None:
    if reason := why_no_estimate(ledger, combiner):
        raise UserError(reason)


def check_failing_components(
    ledger: Ledger, combiner: Combiner, latest: Collection[str], max_failures: int
) -> None:
    """Stop if the `latest` episodes add to the failures of a component that never had a value."""
    for name, failed in ledger.failed_components().items():
        again = len(failed) >= max_failures and not set(failed).isdisjoint(latest)
        if again and name in unmeasured(ledger, combiner):
            raise UserError(
                f"the component {name!r} has failed in {len(failed)} episodes, as NaN or infinity, "
                "and has never had a value, so the run stops and can be resumed. Mend it, give it "
                "the weight 0, or give None where it is not measured"
            )


def told_only_when_it_happens(ledger: Ledger, combiner: Combiner) -> str | None:
    """What to tell the user if a component has one value, and is missing from most results."""
    if not ledger.component_names():
        return None
    results = len(ledger.ids(DONE))
    for name, (count, low, high) in ledger.ranges().items():
        if combiner.needs(name) and low == high != 0 and count < results / 2:
            return (
                f"do not rely on the estimate: {name!r} is {low:g} wherever it was told, so the "
                f"{results - count} episodes that lack it are taken to have that too. If it did "
                "not happen there, tell 0"
            )
    return None


def lack_of_signal(ledger: Ledger, combiner: Combiner, least: int = FLAT_SCORES) -> str | None:
    """What to tell the user if there are at `least` so many scores, and all are the same."""
    by_name = ledger.ranges()
    ranges = [found for name, found in by_name.items() if not name or combiner.needs(name)]
    count = min((count for count, _, _ in ranges), default=0)
    # The same total may come from sums that round differently.
    if count < least or any(high - low > 1e-12 * abs(high) for _, low, high in ranges):
        return None
    if COMPARISON in ledger.kinds().values() and ranges[0][1] != 0.5:  # one side keeps winning
        return None
    value = f"{ranges[0][1]:g}" if "" in by_name else "the same"
    return (
        f"{NO_SIGNAL}: all {count} scores are {value}, so nothing can be learnt yet. Check "
        "that the reward depends on the episode. If success is rare, give credit for coming close"
    )
