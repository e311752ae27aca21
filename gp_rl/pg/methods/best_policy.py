"""What tells a user with no true reward whether to trust a run, and which policy to keep."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gp_rl.reward_model.forecast import Forecast
from gp_rl.reward_model.model import Model
from gp_rl.reward_model.scored_region import NEW_GROUND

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

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []  # since the last report
        self.checked = self.covered = 0
        self.surprised = False

    def check(
        self,
        forecast: Forecast,
        indices: Iterable[int],
        ids: list[str],
        results: Iterable[np.ndarray | None],
        seed: int,
    ) -> None:
        rng = np.random.default_rng(seed)
        for index, name, result in zip(indices, ids, results, strict=True):
            if result is None or not forecast.whole:  # a component is missing
                continue
            mean, low, high = forecast.in_user_unit(forecast.score(index, rng))
            paid = float(result.sum())
            self.rows.append(
                {"id": name, "predicted": mean, "low": low, "high": high, "paid": paid}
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

    def __init__(self) -> None:
        self.iteration = self.challengers = 0
        self.forecast: Forecast | None = None

    def snapshot(self) -> dict[str, Any]:
        return vars(self) | {"forecast": self.forecast and (self.episodes, self.forecast.design)}

    @property
    def episodes(self) -> list[Tensor]:
        return list(self.forecast.episodes) if self.forecast else []

    def restore(self, snapshot: dict[str, Any], model: Model, same_features: bool) -> None:
        self.iteration, self.challengers = snapshot["iteration"], snapshot["challengers"]
        if snapshot["forecast"] is None:
            return
        self.estimate, self.merit = snapshot["estimate"], snapshot["merit"]
        episodes, design = snapshot["forecast"]
        if same_features and model.informed:
            self.forecast = model.forecast_from(episodes, design)
        else:
            self.forecast = model.forecast(episodes)

    def challenge(
        self,
        model: Model,
        forecast: Forecast,
        excess: Tensor,
        fine: float,
        rng: np.random.Generator,
    ) -> dict[str, Any]:
        """`excess` is that of the forecast's steps, and each unit lowers the bound by `fine`."""
        self.challengers += 1
        if self.forecast and self.forecast.belief is not model.belief:
            self.judge_again(model, fine, rng)
        present, merit = _judge(forecast, excess, fine, rng)
        if self.forecast is None or merit >= self.merit:
            self.iteration, self.forecast = self.challengers, forecast
            self.estimate, self.merit = present, merit
        own = estimates("estimated", forecast.in_user_unit(present) if forecast.whole else None)
        return self.report() | own

    def judge_again(self, model: Model, fine: float, rng: np.random.Generator) -> None:
        self.forecast = model.forecast(self.episodes, self.forecast)
        self.estimate, self.merit = _judge(self.forecast, model.excess(self.episodes), fine, rng)

    def report(self, informed: bool = True) -> dict[str, Any]:
        """No estimate is given that omits a component, or that rests on no score."""
        known = self.forecast if informed and self.forecast and self.forecast.whole else None
        values = known.in_user_unit(self.estimate) if known else None
        return {"best_iteration": self.iteration or None, **estimates("best", values)}


def _judge(
    forecast: Forecast, excess: Tensor, fine: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The mean score with its interval, and the lower end less the fine."""
    values, beyond = forecast.expected_score(rng), (excess - NEW_GROUND).clamp(min=0)
    return values, values[1] - fine * beyond.sum() / len(forecast.episodes)
