"""What tells a user with no true reward whether to trust a run, and which policy to keep."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor

from gp_rl.gp.components import Model
from gp_rl.gp.forecast import Forecast
from gp_rl.gp.support import NEW_GROUND

SURPRISE = 1.5  # times as far from the prediction as the interval's end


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
            if result is None:  # a component is missing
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
        assert self.forecast is not None
        return vars(self) | {"forecast": (self.forecast.episodes, self.forecast.design)}

    def restore(self, snapshot: dict[str, Any], model: Model, same_features: bool) -> None:
        vars(self).update({name: snapshot[name] for name in (*vars(self), "estimate", "merit")})
        episodes, design = snapshot["forecast"]
        if same_features:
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
