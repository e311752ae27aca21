"""What tells a user with no true reward whether to trust a run, and which policy to keep."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gp_rl.episodes import COMPARISON, RATING, SCORE
from gp_rl.reward_model.chain import Chain
from gp_rl.reward_model.forecast import Forecast
from gp_rl.reward_model.model import RewardModel
from gp_rl.reward_model.scored_region import MARGIN
from gp_rl.rewards.reading import Scored

SURPRISE = 1.5  # times as far from the prediction as the interval's end
FEWEST, REMEMBERED = 10, 64  # errors that intervals are widened by


class _Return(NamedTuple):
    iteration: int
    estimate: float
    low: float
    high: float


class Best(_Return):
    """The iteration that the best policy acted in, and its return with a 90% interval.

    Attributes:
        failure_rate: the share of its episodes on which the scorer is expected to fail.
        within_limits: the chance that an episode keeps all `limits`; None if there are none.
    """

    failure_rate = 0.0
    within_limits: float | None = None

    def __repr__(self) -> str:
        notable = {k: v for k, v in vars(self).items() if v != getattr(Best, k)}
        return f"Best({', '.join(f'{k}={v!r}' for k, v in (self._asdict() | notable).items())})"


def estimates(prefix: str, values: list[Any] | None = None) -> dict[str, Any]:
    """A return and the ends of its interval, as the log has them."""
    names = (f"{prefix}_{name}" for name in ("return", "low", "high"))
    return dict(zip(names, values or [None] * 3, strict=True))


class TrackRecord:
    """Predictions by a model that had not seen a score, against what the score turned out to be."""

    STORED = ("rows", "checked", "covered", "surprised", "errors", "judged", "foreseen")

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []  # since the last report
        self.checked = self.covered = 0
        self.judged = self.foreseen = 0  # verdicts, and those of them that were the likeliest
        self.surprised = False
        self.errors: list[float] = []  # the latest, as multiples of the way to the interval's end

    def check(
        self,
        forecast: Forecast,
        indices: Iterable[int],
        results: list[Scored],
        seed: int,
        wider: float = 1.0,
    ) -> None:
        rng, widening = (
            np.random.default_rng(seed),
            wider * self.widening if forecast.likelihood.additive else 1.0,
        )
        rows, reports = iter(indices), forecast.likelihood.reports
        for result in results:
            index = next(rows)
            if result.kind == COMPARISON:
                lead = float(forecast.mean[index] - forecast.mean[next(rows)])
                self._count(result.total != 0.5, result.total == (lead > 0))
            if reports == COMPARISON or result.kind not in (reports, SCORE):
                continue
            if (paid := result.total) is None or not forecast.whole:  # a component is missing
                continue
            values = forecast.scores([index], rng)[0]
            mean, low, high = forecast.in_user_unit(values[0].lerp(values, widening))
            self.rows.append(
                {"id": result.id, "predicted": mean, "low": low, "high": high, "paid": paid}
            )
            self._count(reports != SCORE, round(mean) == paid)
            self.checked += 1
            self.covered += low <= paid <= high
            reach = abs((high if paid > mean else low) - mean) / widening
            self.surprised |= abs(paid - mean) > SURPRISE * reach
            if reach and forecast.likelihood.additive and forecast.unit.varied:
                self.errors = [*self.errors[1 - REMEMBERED :], abs(paid - mean) / reach]

    def _count(self, counts: bool, foreseen: bool) -> None:
        self.judged += counts
        self.foreseen += counts and foreseen

    @property
    def widening(self) -> float:
        """The factor by which the model's own intervals had to be wider for nine in ten to hold.
        Until there are ten, one wild score would set it."""
        errors = [*self.errors, *[1.0] * (FEWEST - len(self.errors))]
        return max(float(np.quantile(errors, 0.9, method="lower")), 1.0)

    def take_surprise(self) -> bool:
        surprised, self.surprised = self.surprised, False
        return surprised

    def report(self) -> dict[str, Any]:
        rows, self.rows = self.rows, []
        errors = [abs(row["paid"] - row["predicted"]) for row in rows]
        verdicts = (
            {"judged": self.judged, "foreseen": self.foreseen / self.judged} if self.judged else {}
        )
        return verdicts | {
            "predictions": rows,
            "prediction_error": float(np.mean(errors)) if rows else None,
            "coverage": self.covered / self.checked if self.checked else None,
        }


class Champion:
    """The iteration whose policy has the highest lower bound on its return.

    It is chosen by its `episodes`, and reported by others, `shown`, which have no noise. A choice
    favours lucky episodes. Both are kept, and judged again by every later model.
    """

    STORED = ("iteration", "challengers", "episodes", "shown", "estimate", "merit", "chances")

    def __init__(self) -> None:
        self.iteration = self.challengers = 0
        self.episodes: list[Tensor] = []
        self.shown: list[Tensor] = []
        self.forecasts: list[Any] = [None, None]  # of the two
        self.estimate: Any = None  # the return and its interval, in the standard unit
        self.merit: Any = None
        self.chances: dict[str, float] = {}  # the log's entries on failures and limits

    def challenge(
        self,
        judge: "Judge",
        forecast: Forecast,
        distances: Tensor,
        noiseless: Callable[[], list[Tensor]],
        enters: bool = True,
    ) -> None:
        """`noiseless` rolls the challenger out anew. One that does not enter is only counted."""
        self.challengers += 1
        if self.episodes and (
            self.forecasts[0].belief is not judge.chain.belief or judge.model.failures.worked
        ):
            self.judge_again(judge)
        if self.episodes and not enters:
            return
        merit = judge.merit(forecast, distances)
        if self.episodes and merit < self.merit:
            return
        trial = judge.chain.forecast(shown := noiseless())
        # A policy may need its noise, and fail without it.
        if self.episodes and judge.estimate(trial)[2] < self.estimate[1].minimum(merit):
            return
        self.iteration, self.merit = self.challengers, merit
        self.episodes, self.shown = list(forecast.episodes), shown
        self.forecasts = [forecast, trial]
        self._show(judge)

    def forecast_anew(self, chain: Chain) -> None:
        self.forecasts = list(map(chain.forecast, (self.episodes, self.shown), self.forecasts))

    def judge_again(self, judge: "Judge") -> None:
        self.forecast_anew(judge.chain)
        self.merit = judge.merit(self.forecasts[0], judge.chain.distance(self.episodes))
        self._show(judge)

    def _show(self, judge: "Judge") -> None:
        self.estimate, self.chances = (
            judge.estimate(self.forecasts[1]),
            judge.chances(self.forecasts[1]),
        )

    def report(self, informed: bool = True) -> dict[str, Any]:
        """No estimate is given that omits a component, or that rests on no score."""
        forecast = self.forecasts[1]
        values = (
            forecast.in_user_unit(self.estimate)
            if informed and forecast and forecast.whole
            else None
        )
        return {
            "best_iteration": self.iteration or None,
            **estimates("best", values),
            "best_failure_rate": None,
            **self.chances,
        }


class Judge(NamedTuple):
    model: RewardModel
    penalty: float  # for each deviation that a step lies outside the scored region
    widening: float
    seed: int

    @property
    def chain(self) -> Chain:
        return self.model.chain

    def chances(self, forecast: Forecast) -> dict[str, float]:
        failures, limits = self.model.failures.worked, self.model.recipe.combiner.limits
        if not (failures or limits):
            return {"best_failure_rate": 0.0}
        failure, within = self.model.chances_of(forecast).mean(1).tolist()
        return {"best_failure_rate": failure} | ({"best_within_limits": within} if limits else {})

    def estimate(self, forecast: Forecast) -> Tensor:
        """The mean score, and the ends of its interval."""
        return forecast.mean_score(np.random.default_rng(self.seed), self.widening)

    def merit(self, forecast: Forecast, distances: Tensor) -> Tensor:
        beyond = (distances - MARGIN).clamp(min=0).sum() / len(forecast.episodes)
        # At its mean: a lower bound would take any doubt about an edge for a sure failure.
        loss = (forecast.mean - self.model.outlook(forecast).mean).mean()
        latent = forecast.likelihood.reports == RATING  # good policies all get the top mark
        low = forecast.mean_score(np.random.default_rng(self.seed), self.widening, latent)[1]
        return low - loss - self.penalty * beyond
