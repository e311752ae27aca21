"""How many episodes an iteration pays for."""

import math
from typing import NamedTuple

from gp_rl.episodes import COMPARISON, RATING

FIRST = 8  # payments before anything is known, if the budget is ample
FEWEST_FIRST, FIRST_SHARE = 3, 1 / 8  # of a small budget
FIRST_VERDICTS, VERDICTS_SHARE = 24, 1 / 4  # each tells at most a bit or two
OPEN_RATE = 2.0  # payments an iteration at ordinary doubt, without a budget or a planned end
HIGHEST_RATE = 8.0
CATCH_UP = 2.0  # times the first rate at most, so that savings are not all spent at the end
ORDINARY_DOUBT, NO_DOUBT = 0.02, 0.003
MOST_URGENCY = 2.0
ALARM_URGENCY = 1.5
SEARCH_LEAD = 1.1  # times the even rate, so that the policy has time for the last scores
SEARCH_GROUP = 4
# Verdicts asked at once. A rater needs some episodes of one policy to find the range of marks.
SITTINGS = {COMPARISON: 4, RATING: 12}
AUDIT_RATE = 0.1  # a model that is sure may still be wrong, and only a payment can show it


class Allowance(NamedTuple):
    """What the plan lets an iteration pay for."""

    most: int
    auto: bool = False  # the method may pay for fewer
    budget_left: float = math.inf
    iterations_left: float = math.inf
    progress: float = 0.0  # the share that is gone of both the budget and the iterations
    in_rounds: bool = False
    elapsed: float = 0.0  # the share of the planned iterations that is gone; 0 past their end
    asked: bool = False  # the requests were made before a stop, so the choice will not be used

    @property
    def even_rate(self) -> float:
        if math.inf in (self.budget_left, self.iterations_left):
            return OPEN_RATE
        return self.budget_left / self.iterations_left

    def rate_after(self, count: int) -> float:
        """The payments an iteration that can be expected once `count` more are made."""
        left = self.budget_left - count
        return min(
            self._replace(budget_left=left).even_rate if self.auto or self.in_rounds else self.most,
            left,
        )


class Pacer:
    """`--paid auto`: an even share of the budget that is left, times how urgent a payment is."""

    STORED = ("owed", "highest_rate")

    def __init__(self) -> None:
        self.owed, self.highest_rate = 0.0, HIGHEST_RATE

    def first(self, allowance: Allowance, verdicts: bool = False) -> int:
        self.highest_rate = min(CATCH_UP * allowance.even_rate, HIGHEST_RATE)
        most, share = (FIRST_VERDICTS, VERDICTS_SHARE) if verdicts else (FIRST, FIRST_SHARE)
        count = min(most, max(share * allowance.budget_left, FEWEST_FIRST))
        return min(math.ceil(count), allowance.most)

    def next(self, allowance: Allowance, doubt: float, alarmed: bool) -> int:
        """`doubt` is the unknown share of the differences between episodes, from 0 to 1."""
        rate = min(allowance.even_rate, self.highest_rate)
        urgency = min(math.sqrt(doubt / ORDINARY_DOUBT), MOST_URGENCY) * (doubt > NO_DOUBT)
        self.owed += max(rate * (urgency + ALARM_URGENCY * alarmed), min(rate, AUDIT_RATE))
        # An alarm pays at once, and later iterations make up for it.
        return self._settle(math.ceil(self.owed) if alarmed else int(self.owed + 1e-9), allowance)

    def next_search(self, allowance: Allowance, doubt: float, alarmed: bool) -> int:
        """Evenly, since each score may lead to a better episode. A search has its cost, so it is
        made for a few at a time."""
        rate = min(allowance.even_rate * SEARCH_LEAD, HIGHEST_RATE)
        self.owed += rate if alarmed or doubt > NO_DOUBT else min(rate, AUDIT_RATE)
        last = min(allowance.iterations_left - 1, allowance.budget_left - self.owed) <= 0
        if self.owed + 1e-9 < min(2 * rate, SEARCH_GROUP) and not last:
            return 0
        return self._settle(int(self.owed + 1e-9), allowance)

    def next_sitting(self, allowance: Allowance, iteration: int, size: int) -> int:
        """An equal share for each doubling of the iterations. A policy forms its habits early, and
        keeps them even if the reward that it learnt them from is put right later."""
        done, left, rate = max(iteration - 1, 1), allowance.budget_left - self.owed, OPEN_RATE
        if math.inf not in (left, allowance.iterations_left):
            rate = left * math.log1p(1 / done) / math.log1p(allowance.iterations_left / done)
        self.owed += min(rate, FIRST_VERDICTS)
        if self.owed < min(size, allowance.budget_left) / 2:
            return 0
        return self._settle(max(int(self.owed + 1e-9), size), allowance)

    def _settle(self, count: int, allowance: Allowance) -> int:
        count = max(min(count, allowance.most), 0)
        self.owed = min(self.owed - count, 1.0)
        return count
