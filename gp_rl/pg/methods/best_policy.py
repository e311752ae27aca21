"""What tells a user with no true reward whether to trust a run, and which policy to keep."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gp_rl.reward_model.chain import Chain
from gp_rl.reward_model.forecast import Forecast
from gp_rl.reward_model.scored_region import MARGIN
from gp_rl.rewards.reading import Scored

SURPRISE = 1.5  # times as far from the prediction as the interval's end


class Best(NamedTuple):
    """The iteration that the best policy acted in, and its return with a 90% interval."""

    iteration: int
    estimate: float
    low: float
    high: float


def estimates(prefix: str, values: list[Any] | None = None) -> dict[str, Any]:
    """A return and the ends of its interval, as the log has them."""
    names = (f"{prefix}_{name}" for name in ("return", "low", "high"))
    return dict(zip(names, values or [None] * 3, strict=True))


class TrackRecord:
    """Predictions by a model that had not seen a score, against what the score turned out to be."""

    STORED = ("rows", "checked", "covered", "surprised")

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []  # since the last report
        self.checked = self.covered = 0
        self.surprised = False

    def check(
        self, forecast: Forecast, indices: Iterable[int], results: list[Scored], seed: int
    ) -> None:
        rng = np.random.default_rng(seed)
        for index, result in zip(indices, results, strict=True):
            if (paid := result.total) is None or not forecast.whole:  # a component is missing
                continue
            mean, low, high = forecast.in_user_unit(forecast.scores([index], rng)[0])
            self.rows.append(
                {"id": result.id, "predicted": mean, "low": low, "high": high, "paid": paid}
            )
            self.checked += 1
            self.covered += low <= paid <= high
            self.surprised |= abs(paid - mean) > SURPRISE * abs(
                (high if paid > mean else low) - mean
            )

    def take_surprise(self) -> bool:
        surprised, self.surprised = self.surprised, False
        return surprised

    def report(self) -> dict[str, Any]:
        rows, self.rows = self.rows, []
        errors = [abs(row["paid"] - row["predicted"]) for row in rows]
        return {
            "predictions": rows,
            "prediction_error": float(np.mean(errors)) if rows else None,
            "coverage": self.covered / self.checked if self.checked else None,
        }


class Champion:
    """The iteration whose policy has the highest lower bound on its return.

    Its episodes are kept, and judged again by every later model.
    """

    STORED = ("iteration", "challengers", "episodes", "estimate", "merit")

    def __init__(self) -> None:
        self.iteration = self.challengers = 0
        self.episodes: list[Tensor] = []
        self.forecast: Forecast | None = None
        self.estimate: Any = None  # the return and its interval, in the standard unit
        self.merit: Any = None

    def challenge(
        self,
        chain: Chain,
        forecast: Forecast,
        distances: Tensor,
        penalty: float,
        rng: np.random.Generator,
    ) -> dict[str, Any]:
        """Each deviation that a step lies outside the scored region costs `penalty`."""
        self.challengers += 1
        if self.forecast and self.forecast.belief is not chain.belief:
            self.judge_again(chain, penalty, rng)
        present, merit = _judge(forecast, distances, penalty, rng)
        if self.forecast is None or merit >= self.merit:
            self.iteration, self.episodes = self.challengers, list(forecast.episodes)
            self.forecast, self.estimate, self.merit = forecast, present, merit
        own = estimates("estimated", forecast.in_user_unit(present) if forecast.whole else None)
        return self.report() | own

    def judge_again(self, chain: Chain, penalty: float, rng: np.random.Generator) -> None:
        self.forecast = chain.forecast(self.episodes, self.forecast)
        self.estimate, self.merit = _judge(
            self.forecast, chain.distance(self.episodes), penalty, rng
        )

    def report(self, informed: bool = True) -> dict[str, Any]:
        """No estimate is given that omits a component, or that rests on no score."""
        known = self.forecast if informed and self.forecast and self.forecast.whole else None
        values = known.in_user_unit(self.estimate) if known else None
        return {"best_iteration": self.iteration or None, **estimates("best", values)}


def _judge(
    forecast: Forecast, distances: Tensor, penalty: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The mean score with its interval, and the lower end less the penalty."""
    values, beyond = forecast.mean_score(rng), (distances - MARGIN).clamp(min=0)
    return values, values[1] - penalty * beyond.sum() / len(forecast.episodes)
