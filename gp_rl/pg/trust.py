"""What tells a user with no true reward whether to trust a run, and which policy to keep."""

from typing import Any

import numpy as np
from torch import Tensor

from gp_rl.gp.reward_model import Forecast, RewardModel
from gp_rl.gp.support import NEW_GROUND
from gp_rl.pg.estimators import Payments

SURPRISE = 1.5  # times as far from the prediction as the interval's end


class TrackRecord:
    """Predictions made before paying, against what the payments showed."""

    def __init__(self) -> None:
        self.pending: list[list[float]] = []
        self.checked = self.covered = 0
        self.surprised = False

    def predict(self, forecast: Forecast, indices: list[int], rng: np.random.Generator) -> None:
        self.pending = [forecast.in_user_unit(forecast.score(index, rng)) for index in indices]

    def check(self, paid: Payments) -> dict[str, Any]:
        rows = [
            {"id": name, "predicted": mean, "low": low, "high": high, "paid": float(result.sum())}
            for name, result, (mean, low, high) in zip(
                paid.ids, paid.results, self.pending, strict=False
            )
        ]
        totals = np.array([row["paid"] for row in rows])
        means, lows, highs = np.reshape(self.pending, (-1, 3)).T
        errors, self.pending = totals - means, []
        self.checked += len(rows)
        self.covered += int(((lows <= totals) & (totals <= highs)).sum())
        reach = np.abs(np.where(errors > 0, highs, lows) - means)
        self.surprised = bool((np.abs(errors) > SURPRISE * reach).any())
        return {
            "predictions": rows,
            "prediction_error": float(np.abs(errors).mean()) if rows else None,
            "coverage": self.covered / self.checked if self.checked else None,
        }


class Champion:
    """The iteration whose policy has the highest lower bound on its return.

    Its episodes are kept, and judged again by every later model.
    """

    def __init__(self) -> None:
        self.iteration = self.challengers = 0
        self.forecast: Forecast | None = None

    def challenge(
        self,
        model: RewardModel,
        forecast: Forecast,
        excess: Tensor,
        fine: float,
        rng: np.random.Generator,
    ) -> dict[str, Any]:
        """`excess` is that of the forecast's steps, and each unit lowers the bound by `fine`."""

        def judge(judged: Forecast, excess: Tensor) -> tuple[Tensor, Tensor]:
            values, beyond = judged.expected_score(rng), (excess - NEW_GROUND).clamp(min=0)
            return values, values[1] - fine * beyond.sum() / len(judged.episodes)

        self.challengers += 1
        if self.forecast and self.forecast.belief is not model.belief:
            self.forecast = model.forecast(self.forecast.episodes, self.forecast)
            self.estimate, self.merit = judge(self.forecast, model.excess(self.forecast.episodes))
        present, merit = judge(forecast, excess)
        if self.forecast is None or merit >= self.merit:
            self.iteration, self.forecast = self.challengers, forecast
            self.estimate, self.merit = present, merit
        metrics: dict[str, Any] = {"best_iteration": self.iteration}
        for prefix, values in (("estimated", present), ("best", self.estimate)):
            names = (f"{prefix}_{name}" for name in ("return", "low", "high"))
            metrics.update(zip(names, forecast.in_user_unit(values), strict=True))
        return metrics
