"""An episode GP that is kept up to date as payments come in."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from gp_rl.gp.averaging import Belief, average
from gp_rl.gp.episode.design import PARTS, in_groups, smooth_kernel
from gp_rl.gp.episode.model import EpisodeGP
from gp_rl.gp.noisy_kernel import checked_gp, log_prior
from gp_rl.gp.safeguards import hold_in_supports, optional_fit
from gp_rl.gp.scores import Scores
from gp_rl.kernels import Columns, KernelFactory
from gp_rl.reward_model.forecast import SingleForecast
from gp_rl.reward_model.scored_region import Support

REBASE_GROWTH = 1.2  # of the paid episodes or steps, so that rebasing costs linear time in all
WALK_STEPS = range(16, 81)  # a model with many observations takes fewer; it needs fewer too
WALK_WORK = 1.2e9  # multiplications
FIRST_WALK_FACTOR = 2
KERNEL_UPDATES, KERNEL_FIT_STEPS, KERNEL_FIT_CONTRASTS = 2, 16_000, 1024
HYPERPARAMETER_RATE = 0.1
UNEXPLAINED = 0.25  # of the scores' spread


@dataclass(frozen=True)
class Recipe:
    """What a reward model is made from, apart from its episodes."""

    columns: Columns
    kernel: Kernel
    rank: int
    network_rate: float

    @classmethod
    def checked(
        cls,
        kernel: KernelFactory | str | None,
        columns: Columns,
        device: torch.device,
        rank: int,
        network_rate: float,
    ) -> Self:
        """With the user's kernel, tried out, or else with an RBF kernel."""
        factory = (lambda c: smooth_kernel(len(c))) if kernel is None else kernel
        return cls(columns, checked_gp(factory, columns, device).covar_module, rank, network_rate)

    def with_own_kernel(self) -> Self:
        """A model fits its kernel in place, so two models cannot share one."""
        return replace(self, kernel=deepcopy(self.kernel))

    def fresh(self, batch: Sequence[Tensor], seed: int) -> "RewardModel":
        gp = EpisodeGP(batch, self.columns, self.kernel, self.rank, seed)
        return RewardModel(gp, self.network_rate, seed)

    def restored(self, snapshot: dict[str, Any], paid: list[Tensor]) -> tuple["RewardModel", bool]:
        """The model, and whether its features are the same as before."""
        gp, same = EpisodeGP.restored(snapshot["gp"], paid, self.columns, self.kernel, self.rank)
        gp.links = snapshot.get("links")
        model = RewardModel(gp, self.network_rate, 0)
        model.restore(snapshot, same)
        return model, same


class RewardModel:
    def __init__(self, gp: EpisodeGP, network_rate: float, seed: int) -> None:
        self.gp = gp
        self.belief = average(gp, WALK_STEPS[0], seed)
        self.support: Support | None = None
        self._based_on, self._support_seed = np.zeros(2), seed
        kernels = [module for module in gp.kernel.modules() if isinstance(module, Kernel)]
        own = [value for kernel in kernels for value in kernel.parameters(recurse=False)]
        network = [value for value in gp.kernel.parameters() if all(value is not p for p in own)]
        groups: list[dict[str, Any]] = [
            {"params": list(dict.fromkeys(own)), "lr": HYPERPARAMETER_RATE},
            {"params": network, "lr": network_rate},
        ]
        self._optimizer = torch.optim.Adam(groups)
        hold_in_supports(self._optimizer, gp.kernel)

    @property
    def informed(self) -> bool:
        return bool(self.gp.episodes)

    @property
    def scores(self) -> Scores:
        return self.gp.scores

    @property
    def usual_length(self) -> float:
        return float(self.gp.likelihood.lengths.mean())

    @property
    def gives_scores(self) -> bool:
        """Whether any payment was one score for several steps."""
        pairs = zip(self.gp.rewards, self.gp.episodes, strict=True)
        return any(len(rewards) < len(episode) for rewards, episode in pairs)

    def snapshot(self) -> dict[str, Any]:
        return {
            "links": self.gp.links,
            "gp": self.gp.snapshot(),
            "belief": vars(self.belief),
            "based_on": self._based_on,
            "support_seed": self._support_seed,
            "optimizer": self._optimizer.state_dict(),
        }

    def restore(self, snapshot: dict[str, Any], same_features: bool) -> None:
        """For a model made on `EpisodeGP.restored`. Making it has moved the GP's variances."""
        self.gp.load_state_dict(snapshot["gp"]["modules"])
        self._optimizer.load_state_dict(snapshot["optimizer"])
        self._based_on, seed = snapshot["based_on"], snapshot["support_seed"]
        if same_features:
            self.belief = Belief(**snapshot["belief"])
        else:
            self.belief = average(self.gp, WALK_STEPS[-1], seed)
        if self.informed:
            self._find_support(seed)

    def forecast(self, episodes: Sequence[Tensor], earlier: Any = None) -> SingleForecast:
        """An `earlier` forecast of the same episodes may save computing their features."""
        parts = self.gp.parts
        known = isinstance(earlier, SingleForecast) and earlier.parts is parts
        design = earlier.design if known else parts.design(episodes)
        return self.forecast_from(episodes, design)

    def forecast_from(self, episodes: Sequence[Tensor], design: Any) -> SingleForecast:
        return SingleForecast(episodes, self.gp.parts, design, self.belief, self.gp.scores)

    def part_shares(self) -> dict[str, float]:
        """Each part's share in the variance of the paid scores' fit; all 0 if that is flat."""
        design = self.gp.design
        terms = (design * self.belief.mean[: design.shape[1]]).split(self.gp.parts.sizes, 1)
        variances = torch.stack([part.sum(1).var(correction=0) for part in terms[: len(PARTS)]])
        return dict(zip(PARTS, (variances / variances.sum()).nan_to_num().tolist(), strict=True))

    def excess(self, episodes: Sequence[Tensor]) -> Tensor:
        """(S,): how far each step lies outside the scored episodes that the model explains."""
        assert self.support is not None
        return torch.cat([self.support.excess(torch.cat(list(g))) for g in in_groups(episodes)])

    def learn(
        self,
        paid: Sequence[Tensor],
        rewards: Sequence[np.ndarray],
        batch: Sequence[Tensor],
        seed: int,
        refit: bool = False,
    ) -> None:
        """Condition on the payments. `batch` shows where the policy goes at present.

        The kernel and the features follow once the history has grown enough, or with `refit`.
        """
        gp, first = self.gp, not self.gp.episodes
        if paid:
            gp.observe(paid, rewards)
        size = np.array([len(gp.episodes), sum(map(len, gp.episodes))])
        if refit or (size >= REBASE_GROWTH * self._based_on).any():
            if not first:
                with optional_fit(lambda: gp.log_evidence([0], 2), gp.kernel, self._optimizer):
                    self._fit_kernel(np.random.default_rng(seed))
                gp.rebase(batch, seed)
            self._based_on = size

        by_step = any(len(reward) > 1 for reward in gp.rewards)
        work = len(gp.design) * gp.design.numel() + by_step * gp.parts.step_size**3
        steps = int(np.clip(WALK_WORK / work, WALK_STEPS[0], WALK_STEPS[-1]))
        self.belief = average(gp, steps * (FIRST_WALK_FACTOR if first else 1), seed)

        self._find_support(seed)

    def _find_support(self, seed: int) -> None:
        gp, self._support_seed = self.gp, seed
        # A bad score that is put down to noise has not shown that its episode's ground is safe.
        shortfall = gp.linked(gp.design) @ self.belief.mean - gp.scores.standard
        usual = shortfall.abs().median()
        doubted = (shortfall > (6 * usual).clamp(min=UNEXPLAINED)) | gp.likelihood.wild
        trusted = [e for e, doubt in zip(gp.episodes, doubted.tolist(), strict=True) if not doubt]
        self.support = Support(trusted, gp.columns, seed)

    def _fit_kernel(self, rng: np.random.Generator) -> None:
        """Climb the marginal likelihood of random subsets that have a bounded number of steps."""
        gp = self.gp
        parameters = [value for value in gp.kernel.parameters() if value.requires_grad]
        lengths = np.array([len(episode) for episode in gp.episodes])
        for _ in range(KERNEL_UPDATES if parameters else 0):
            order = rng.permutation(len(lengths))[:256]
            chosen = order[: max((lengths[order].cumsum() <= KERNEL_FIT_STEPS).sum(), 4)]
            self._optimizer.zero_grad()
            with torch.enable_grad():
                value = gp.log_evidence(
                    chosen.tolist(), max(KERNEL_FIT_CONTRASTS // len(chosen), 2)
                )
                (-value - log_prior(gp.kernel)).backward(inputs=parameters)
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, error_if_nonfinite=True)
            self._optimizer.step()
