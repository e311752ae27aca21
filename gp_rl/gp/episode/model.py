"""One GP for whole-episode scores, per-step rewards, or a mix of the two."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, Self

import gpytorch
import numpy as np
import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel
from linear_operator.operators import DenseLinearOperator, RootLinearOperator
from torch import Tensor

from gp_rl.errors import UserError, whole_number
from gp_rl.gp.episode.design import Parts, smooth_kernel
from gp_rl.gp.episode.priors import FeatureVariances, ScoreLikelihood
from gp_rl.gp.episode.solver import Contrasts, Posterior, Prior
from gp_rl.gp.exact import AddedTerm, ExactNormal
from gp_rl.gp.noisy_kernel import in_float64
from gp_rl.gp.scores import rounded, standardise
from gp_rl.kernels import Columns

STEP_LIMIT = 1e15  # wild steps that cancel leave the total tame, and must not overflow


def _checked_rewards(episodes: list[Tensor], rewards: Sequence[Any]) -> list[np.ndarray]:
    if any(isinstance(reward, Mapping) for reward in rewards):
        raise UserError("an EpisodeGP models one reward; RewardGP takes components")
    values = [
        torch.as_tensor(r, dtype=torch.float64, device="cpu").numpy(force=True).flatten()
        for r in rewards
    ]
    if len(values) != len(episodes):
        raise UserError(f"{len(episodes)} episodes need as many rewards, not {len(values)}")
    for index, (episode, value) in enumerate(zip(episodes, values, strict=True)):
        if len(value) not in (1, len(episode)) or not np.isfinite(value.sum()):
            raise UserError(f"episode {index} needs 1 or {len(episode)} finite numbers")
    return values


class EpisodeGP(gpytorch.models.GP):
    """A GP over episodes, each a tensor (T, D) of the steps (s, a, s′).

    Called on episodes, it gives the distribution of their scores: in eval mode the posterior,
    and in train mode what `ExactMarginalLogLikelihood` needs for `train_targets`.

    Args:
        episodes: some episodes of the kind to be modelled, scored or not. They set the
            standardisation and the inducing points.
        columns: which of the D columns are s, a and s′.
        kernel: on standardised steps; an RBF kernel by default.
        rank: the most inducing points.
    """

    design: Tensor  # (n, m): the observed episodes' features
    links: Tensor | None = None  # (n, Q): further features of their totals, from other GPs

    def __init__(
        self,
        episodes: Sequence[Tensor],
        columns: Columns,
        kernel: Kernel | None = None,
        rank: int = 128,
        seed: int = 0,
    ) -> None:
        super().__init__()
        named = sorted([*columns.state, *columns.action, *columns.next_state])
        if named != list(range(len(columns))) or len(columns.state) != len(columns.next_state):
            raise UserError("columns must name each column once, and as many for s′ as for s")
        self.columns, self.rank = columns, whole_number("rank", rank)
        episodes = self._checked(episodes)
        self.device = episodes[0].device
        self.kernel = in_float64(smooth_kernel(len(columns)) if kernel is None else kernel)
        self.episodes: list[Tensor] = []
        self.likelihood = ScoreLikelihood(self.episodes, self.device)
        self.register_added_loss_term("step_evidence")
        self.to(self.device)
        self.rewards: list[np.ndarray] = []
        self.scores = standardise([], self.device)
        self.rebase(episodes, seed)
        self.variances = FeatureVariances(self.parts.owners)

    @property
    def train_inputs(self) -> tuple[list[Tensor]]:
        return (self.episodes,)

    @property
    def train_targets(self) -> Tensor:
        return self.scores.centre + self.scores.scale * self.scores.standard

    def transform_inputs(self, X: Sequence[Tensor]) -> Sequence[Tensor]:
        """BoTorch's `fit_gpytorch_mll` calls this."""
        return X

    def _checked(self, episodes: Sequence[Tensor]) -> list[Tensor]:
        width = len(self.columns)
        if not len(episodes):
            raise UserError("there must be at least one episode")
        for index, episode in enumerate(episodes):
            if not (isinstance(episode, Tensor) and episode.shape[1:] == (width,) and len(episode)):
                raise UserError(f"episode {index} must be a tensor of shape (steps, {width})")
            if not (episode.is_floating_point() and episode.isfinite().all()):
                raise UserError(f"episode {index} must hold finite floating-point numbers")
        return [episode.detach() for episode in episodes]

    @torch.no_grad()
    def observe(self, episodes: Sequence[Tensor], rewards: Sequence[Any]) -> None:
        """Add episodes, each with one score or a reward for each step. The work is linear in
        their steps, whatever was observed before."""
        episodes = [episode.clone() for episode in self._checked(episodes)]
        values = _checked_rewards(episodes, rewards)
        self._catch_up()
        self.design = torch.cat([self.design, self.parts.design(episodes)])
        self.episodes += episodes
        self.rewards += values
        before, self.scores = self.scores, standardise(self.rewards, self.device)
        known = len(before.wild)
        kept = before.varied and np.array_equal(before.wild, self.scores.wild[:known])
        self._gather_contrasts(known if kept else 0)

        likelihood, scores = self.likelihood, self.scores
        likelihood.lengths = self.design.new_tensor([len(episode) for episode in self.episodes])
        fresh = likelihood.lengths.new_zeros(len(episodes))
        likelihood.log_factors = torch.cat([likelihood.log_factors, fresh])
        likelihood.wild = torch.as_tensor(scores.wild, device=self.device)
        likelihood.scale = scores.scale

    @torch.no_grad()
    def rebase(self, episodes: Sequence[Tensor], seed: int = 0) -> None:
        """Make the features anew, to suit the observed episodes and these."""
        reference = self.episodes + (others := self._checked(episodes))
        self._based_on = {"observed": len(self.episodes), "others": others, "seed": seed}
        self.parts = Parts(reference, self.columns, self.kernel, self.rank, seed)
        self._take_design(self.parts.reference_design[: len(self.episodes)])

    def snapshot(self) -> dict[str, Any]:
        """All but the observed episodes. The features are stored as what they were made from."""
        return {
            "modules": self.state_dict(),
            "based_on": self._based_on,
            "rewards": self.rewards,
            "design": self.design,
            "contrasts": self._contrasts,
            "contrast_unit": self._contrast_unit,
        }

    @classmethod
    def restored(
        cls,
        snapshot: dict[str, Any],
        episodes: list[Tensor],
        columns: Columns,
        kernel: Kernel,
        rank: int,
    ) -> tuple[Self, bool]:
        """The model, and whether its features are the same as before.

        Another machine's rounding may pick other inducing points.
        """
        modules, rewards, stored = snapshot["modules"], snapshot["rewards"], snapshot["design"]
        count, others, seed = itemgetter("observed", "others", "seed")(snapshot["based_on"])
        own = (name for name in modules if name.startswith("kernel."))
        kernel.load_state_dict({name.removeprefix("kernel."): modules[name] for name in own})
        model = cls(others, columns, kernel, rank, seed)
        if count:
            model.observe(episodes[:count], rewards[:count])
            model.rebase(others, seed)
        if episodes[count:]:
            model.observe(episodes[count:], rewards[count:])
        model.load_state_dict(modules)
        same = model.design.shape == stored.shape and model.design.allclose(stored, 1e-3, 1e-3)
        if same:  # but for rounding, which depends on the groups that episodes came in
            model.design, model._contrast_unit = stored, snapshot["contrast_unit"]
            model._contrasts = snapshot["contrasts"] and Contrasts(*snapshot["contrasts"])
        return model, same

    def _take_design(self, design: Tensor) -> None:
        self.design = design
        self._kernel_state = {k: value.clone() for k, value in self.kernel.state_dict().items()}
        self._gather_contrasts(0)

    @torch.no_grad()
    def _catch_up(self) -> None:
        """Compute the stored features again if the kernel has changed."""
        state = self.kernel.state_dict()
        if not all(value.equal(state[name]) for name, value in self._kernel_state.items()):
            self._take_design(self.parts.design(self.episodes) if self.episodes else self.design)

    def _gather_contrasts(self, start: int) -> None:
        if not start:
            self._contrasts: Contrasts | None = None
            self._contrast_unit = self.scores.scale
        self._contrasts = self._contrasts_of(range(start, len(self.episodes)), self._contrasts)

    def _contrasts_of(
        self, indices: Sequence[int], total: Contrasts | None = None, most: int | None = None
    ) -> Contrasts | None:
        """`total` plus some episodes' contrasts, from at most `most` steps of each."""
        for index in indices:
            rewards = self.rewards[index]
            if len(rewards) > 1 and not self.scores.wild[index]:
                rows = slice(None, None, -(-len(rewards) // (most or len(rewards))))
                features = self.parts.step_design(self.episodes[index][rows])
                standard = (rewards[rows] - rewards[0]) / self._contrast_unit
                standard = rounded(standard.clip(-STEP_LIMIT, STEP_LIMIT))
                new = Contrasts.of(features, features.new_tensor(standard))
                total = new if total is None else total.plus(new)
        return total

    def step_noise(self) -> Tensor:
        """The variance of what the features miss of one step's reward, in the standard unit."""
        return self._in_present_unit(self._contrasts)[1]

    def _in_present_unit(self, contrasts: Contrasts | None) -> tuple[Contrasts | None, Tensor]:
        """The contrasts, and their noise."""
        step_noise = self.likelihood.step_noise()
        if contrasts is not None:
            ratio = float(rounded(self._contrast_unit / self.scores.scale))
            gram, cross, squares, freedom = contrasts
            contrasts = Contrasts(gram, ratio * cross, ratio**2 * squares, freedom)
            even_step = 1 / self.likelihood.lengths.mean()  # for rewards that are all but constant
            step_noise = step_noise * (contrasts.squares / freedom + 1e-4 * even_step**2)
        return contrasts, step_noise

    def _prior(self, contrasts: Contrasts | None) -> Prior:
        contrasts, step_noise = self._in_present_unit(contrasts)
        variances = self.variances(self.parts.groups)
        if self.links is not None:
            count = self.links.shape[1]
            variances = torch.cat([variances, variances.new_ones(count) / count])
        return Prior(variances, contrasts, step_noise)

    def linked(self, design: Tensor, rows: list[int] | slice = slice(None)) -> Tensor:
        """The `design` of some observed episodes, with their links."""
        return design if self.links is None else torch.cat([design, self.links[rows]], 1)

    def weights(self) -> Posterior:
        """The posterior of the features' weights at the present hyper-parameters."""
        self._catch_up()
        noise, design = self.likelihood.training_noise(), self.linked(self.design)
        return Posterior(self._prior(self._contrasts), design, self.scores.standard, noise)

    def log_evidence(self, indices: Sequence[int], most_steps: int | None = None) -> Tensor:
        """That of some observed episodes in the standard unit, differentiable in the kernel.

        `most_steps` thins out each episode's per-step rewards, but not its total.
        """
        rows = list(indices)
        prior = self._prior(self._contrasts_of(rows, most=most_steps))
        design = self.linked(self.parts.design([self.episodes[row] for row in rows]), rows)
        noise = self.likelihood.training_noise()[rows]
        return Posterior(prior, design, self.scores.standard[rows], noise).log_evidence()

    def noise_of(self, episodes: Sequence[Tensor]) -> Tensor:
        """The noise variance of each episode's score."""
        return self.likelihood.variances(list(episodes))

    def held_out(self, episodes: Any, rewards: Sequence[Any]) -> tuple[Tensor, Tensor, Tensor]:
        """Some episodes' totals, with the mean and the variance that the model predicts."""
        episodes = self._checked(episodes)
        totals = [values.sum() for values in _checked_rewards(episodes, rewards)]
        output = self(episodes)
        variances = output.lazy_covariance_matrix.diagonal().clamp(min=0)
        return self.design.new_tensor(totals), output.mean, variances + self.noise_of(episodes)

    def forward(self, episodes: Sequence[Tensor]) -> MultivariateNormal:
        design, scores = self.parts.design(self._checked(episodes)), self.scores
        if self.training:
            # p(totals, contrasts) = p(totals | contrasts) p(contrasts); the last is an added term.
            prior = self._prior(self._contrasts_of(range(len(self.episodes))))
            self.update_added_loss_term("step_evidence", AddedTerm(prior.log_evidence))
            mean, root = prior.project(design)
            covariance = RootLinearOperator(scores.scale * root)
        else:
            mean, matrix = self.weights().predict(design)
            covariance = DenseLinearOperator(scores.scale**2 * matrix)
        return ExactNormal(scores.centre + scores.scale * mean, covariance)
