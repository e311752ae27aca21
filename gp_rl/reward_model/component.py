"""The GP of one component of the reward, or of a plain one, kept up to date as scores come in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from gp_rl.gp.averaging import Belief, average
from gp_rl.gp.episode.inducing import MANY
from gp_rl.gp.episode.likelihoods.verdicts import Verdicts
from gp_rl.gp.episode.model import EpisodeGP
from gp_rl.gp.episode.solver import Contrasts
from gp_rl.gp.episode.steps import in_groups
from gp_rl.gp.episode.unit import Unit
from gp_rl.gp.noisy_kernel import log_prior
from gp_rl.gp.safeguards import hold_in_supports, optional_fit
from gp_rl.reward_model.scored_region import ScoredRegion

REBASE_GROWTH = 1.2  # of the paid episodes or steps, so that rebasing costs linear time in all
WALK_STEPS = range(16, 81)  # a model with many observations takes fewer; it needs fewer too
WALK_WORK = 1.2e9  # multiplications
FIRST_WALK_FACTOR = 2
SHORT_WALK = 6  # among `MANY` scores, a few more hardly move the variances
KERNEL_UPDATES, KERNEL_FIT_STEPS, KERNEL_FIT_CONTRASTS = 2, 16_000, 1024
TERM_UPDATES, LEAP = 15, 1.3  # three times as many after the scores have grown by this factor
HYPERPARAMETER_RATE = 0.1
UNEXPLAINED = 0.25  # of the scores' spread


def _averaged(gp: EpisodeGP, steps: int, seed: int) -> Belief:
    """Random draws need only float32's digits, and are most of what a checkpoint writes."""
    belief = average(gp, steps, seed)
    return replace(belief, draws=belief.draws.float().double())


class Component:
    """`gp` was made from the `reference` episodes and `seed`, and has observed nothing yet."""

    def __init__(
        self, gp: EpisodeGP, reference: Sequence[Tensor], network_rate: float, seed: int
    ) -> None:
        self.gp, self.belief = gp, _averaged(gp, WALK_STEPS[0], seed)
        self.region: ScoredRegion | None = None
        self.reference, self._reference_seed, self._region_seed = list(reference), seed, seed
        self._rebased_after = 0  # observed episodes
        self._grown_from = np.zeros(2)  # episodes and steps
        self._unobserved: dict[int, Tensor] = {}  # features, by the model's row
        kernels = [module for module in gp.kernel.modules() if isinstance(module, Kernel)]
        own = [value for kernel in kernels for value in kernel.parameters(recurse=False)]
        network = [value for value in gp.kernel.parameters() if all(value is not p for p in own)]
        groups: list[dict[str, Any]] = [
            {"params": list(dict.fromkeys(own)), "lr": HYPERPARAMETER_RATE},
            {"params": network, "lr": network_rate},
        ]
        self._optimizer = torch.optim.Adam(groups)
        hold_in_supports(self._optimizer, gp.kernel)

    def learn(
        self,
        paid: Sequence[Tensor],
        rewards: Sequence[Any],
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
        if grown := refit or (size >= REBASE_GROWTH * self._grown_from).any():
            if not first:
                with optional_fit(lambda: gp.log_evidence([0], 2), gp.kernel, self._optimizer):
                    self._fit_kernel(np.random.default_rng(seed))
            if learns := any(term.module is not None for term in gp.terms):
                leap = size[0] >= LEAP * self._grown_from[0]
                gp.fit_terms(TERM_UPDATES * (3 if leap else 1), seed)
            if learns or not first:
                self._rebase(batch, seed)
            self._grown_from = size

        by_step = any(len(reward) > 1 for reward in gp.rewards)
        work = len(gp.features) * gp.features.numel() + by_step * gp.design.sizes[0] ** 3
        steps = int(np.clip(WALK_WORK / work, WALK_STEPS[0], WALK_STEPS[-1]))
        if size[0] > MANY and not grown:
            steps = SHORT_WALK
        self.belief = _averaged(gp, steps * (FIRST_WALK_FACTOR if first else 1), seed)
        self._find_region(seed)

    def _rebase(self, reference: Sequence[Tensor], seed: int) -> None:
        self.gp.rebase(reference, seed)
        self.reference, self._reference_seed = list(reference), seed
        self._rebased_after, self._unobserved = len(self.gp.episodes), {}

    def _find_region(self, seed: int) -> None:
        gp, self._region_seed = self.gp, seed
        # A score far below the fit may be a cliff, so its episode does not widen the region.
        doubted = gp.likelihood.wild
        if not isinstance(gp.likelihood, Verdicts):
            shortfall = gp.linked(gp.features) @ self.belief.mean - gp.likelihood.targets
            doubted = doubted | (shortfall > (6 * shortfall.abs().median()).clamp(min=UNEXPLAINED))
        trusted = [e for e, doubt in zip(gp.episodes, doubted.tolist(), strict=True) if not doubt]
        self.region = ScoredRegion(trusted, gp.columns, seed)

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

    def distance(self, episodes: Sequence[Tensor]) -> Tensor:
        """(S,): how far each step lies outside the scored region."""
        assert self.region is not None
        return torch.cat([self.region.distance(torch.cat(list(g))) for g in in_groups(episodes)])

    def features_of_all(self, episodes: Sequence[Tensor], observed: list[int]) -> Tensor:
        """Of the model's `episodes`, of which this component has values for the rows `observed`."""
        own = dict(zip(observed, self.gp.features, strict=True))
        for row in set(range(len(episodes))) - own.keys() - self._unobserved.keys():
            # One at a time, so that the rounding is the same in a resumed run.
            self._unobserved[row] = self.gp.design([episodes[row]])[0]
        return torch.stack([features for _, features in sorted((self._unobserved | own).items())])

    def state(self) -> dict[str, Any]:
        """A change to these fields, or to what they mean, needs a new `FIT_VERSION`."""
        gp, belief = self.gp, self.belief
        return {
            "kernel": gp.kernel.state_dict(),
            "terms": {t.name: t.module.state_dict() for t in gp.terms if t.module is not None},
            "variances": gp.variances.state_dict(),
            "likelihood": gp.likelihood.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "unit": gp.likelihood.unit,
            "features": gp.features,
            "links": gp.links,
            "contrasts": gp.contrasts and (None, *gp.contrasts[1:]),  # the first comes out the same
            "contrast_unit": gp.contrast_unit,
            "belief": (belief.mean, belief.draws.float(), belief.noises),
            "reference": self.reference,
            "reference_seed": self._reference_seed,
            "region_seed": self._region_seed,
            "rebased_after": self._rebased_after,
            "grown_from": self._grown_from,
        }

    def restore(self, state: dict[str, Any], paid: list[Tensor], rewards: list[Any]) -> bool:
        """For one made from the state's kernel and reference. False if the features come out
        otherwise, as when a term was edited, or another machine picks other inducing points."""
        gp, count = self.gp, state["rebased_after"]
        for term in (term for term in gp.terms if term.module is not None):
            term.module.load_state_dict(state["terms"][term.name])
        if count:
            gp.observe(paid[:count], rewards[:count])
            self._rebase(state["reference"], state["reference_seed"])
        if paid[count:]:
            gp.observe(paid[count:], rewards[count:])
        stored = state["features"]
        pairs = zip(gp.features.split(MANY), stored.split(MANY), strict=False)  # to spare memory
        if gp.features.shape != stored.shape or not all(
            a.allclose(b, 1e-3, 1e-3) for a, b in pairs
        ):
            return False
        # The stored values, since rounding depends on the groups that episodes came in.
        gp.features, gp.links, gp.contrast_unit = stored, state["links"], state["contrast_unit"]
        gp.contrasts = gp.contrasts and Contrasts(gp.contrasts.gram, *state["contrasts"][1:])
        gp.variances.load_state_dict(state["variances"])
        gp.likelihood.load_state_dict(state["likelihood"])
        gp.likelihood.unit = Unit(*state["unit"])
        self._optimizer.load_state_dict(state["optimizer"])
        self.belief = Belief(*(part.double() for part in state["belief"]))
        self._grown_from = state["grown_from"]
        if paid:
            self._find_region(state["region_seed"])
        return True
