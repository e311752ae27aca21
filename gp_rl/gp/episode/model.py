"""One GP for whole-episode scores, per-step rewards, or a mix of the two."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel, RBFKernel
from linear_operator.operators import DenseLinearOperator, RootLinearOperator
from torch import Tensor

from gp_rl.compute.moments import unit
from gp_rl.compute.waiting import joined
from gp_rl.errors import UserError, blame, whole_number
from gp_rl.gp.episode.design import Design
from gp_rl.gp.episode.embeddings import EMBEDDINGS
from gp_rl.gp.episode.features import smooth_kernel
from gp_rl.gp.episode.inducing import MANY, InducedPosterior
from gp_rl.gp.episode.likelihoods import likelihood_for
from gp_rl.gp.episode.likelihoods.laplace import Density
from gp_rl.gp.episode.likelihoods.student import Student
from gp_rl.gp.episode.likelihoods.verdicts import Verdicts
from gp_rl.gp.episode.priors import FeatureVariances
from gp_rl.gp.episode.solver import Contrasts, Posterior, Prior
from gp_rl.gp.episode.steps import Steps
from gp_rl.gp.episode.terms import TERMS
from gp_rl.gp.episode.terms.base import Reference, Term
from gp_rl.gp.episode.terms.level_two import ANCHORS, LevelTwo
from gp_rl.gp.episode.unit import rounded
from gp_rl.gp.exact import AddedTerm, ExactNormal
from gp_rl.gp.noisy_kernel import in_float64
from gp_rl.gp.observations import by_component, checked_episodes, checked_rewards
from gp_rl.kernels import Columns

TAME = 5.0  # deviations; a term's own fit has no heavy tails to forgive an outlier
STEP_LIMIT = 1e15  # wild steps that cancel leave the total tame, and must not overflow


class EpisodeGP(gpytorch.models.GP):
    """score = level + Σ_t r(x_t) + (1/T) Σ_t m(x_t) + g(s_T) + h(summary) + noise.

    An episode is a tensor (T, D) of the steps x = (s, a, s′). Called on episodes, the model gives
    the distribution of their scores: in eval mode the posterior, and in train mode what
    `ExactMarginalLogLikelihood` needs for `train_targets`.

    Args:
        episodes: some episodes of the kind to be modelled, scored or not. They set the
            standardisation and the inducing points.
        columns: which of the D columns are s, a and s′.
        kernel: on standardised steps; an RBF kernel by default.
        rank: the most inducing points.
        terms: further `Term`s of the sum.
        likelihood: from latent values to a distribution of scores, such as a GPyTorch likelihood.
            The sum above is then the latent value. The default adds Student's t noise.
        origin: what was taken off the states, and is added again for `terms`.
        level_two: add an `EpisodeKernel` of each embedding to the sum. `fit_terms` trains them.

    Example:
        >>> episodes = list(torch.randn(20, 6, 5))
        >>> model = gp_rl.EpisodeGP(episodes, gp_rl.Columns(range(2), range(2, 3), range(3, 5)))
        >>> model.observe(episodes[:15], [episode[-1, 3] for episode in episodes[:15]])
        >>> posterior = model.eval()(episodes[15:])
    """

    design: Design
    features: Tensor  # (n, m), of the observed episodes
    links: Tensor | None = None  # (n, Q): further features of their totals, from other GPs

    def __init__(
        self,
        episodes: Sequence[Tensor],
        columns: Columns,
        kernel: Kernel | None = None,
        rank: int = 128,
        seed: int = 0,
        terms: Sequence[Term] = (),
        likelihood: Density | None = None,
        origin: Tensor | float = 0.0,
        level_two: bool = False,
    ) -> None:
        super().__init__()
        named = sorted([*columns.state, *columns.action, *columns.next_state])
        if named != list(range(len(columns))) or len(columns.state) != len(columns.next_state):
            raise UserError("columns must name each column once, and as many for s′ as for s")
        self.columns, self.rank, self.origin = columns, whole_number("rank", rank), origin
        episodes = self._checked(episodes)
        self.kernel = in_float64(smooth_kernel(len(columns)) if kernel is None else kernel)
        self.terms: list[Term] = [term() for term in TERMS]
        if level_two:
            reference = Reference(
                episodes, columns, origin, self.kernel.to(episodes[0].device), rank, seed
            )
            own = type(self.kernel) is not RBFKernel or self.kernel.active_dims is not None
            self.terms += [LevelTwo(name, reference, own) for name in EMBEDDINGS]
        self.terms += deepcopy(list(terms))
        if not all(isinstance(term, Term) for term in self.terms):
            raise UserError("each of terms must be an object of a subclass of gp_rl.Term")
        if len({term.name for term in self.terms}) < len(self.terms):
            raise UserError(f"two terms have one name: {[term.name for term in self.terms]}")
        self.likelihood = likelihood_for(likelihood)
        self.register_added_loss_term("step_evidence")
        self.to(episodes[0].device)
        self.episodes: list[Tensor] = []
        self.rewards: list[np.ndarray] = []
        self.rebase(episodes, seed)
        self.variances = FeatureVariances(self.design.owners, [term.prior for term in self.terms])

    @property
    def train_inputs(self) -> tuple[list[Tensor]]:
        return (self.episodes,)

    @property
    def train_targets(self) -> Tensor:
        centre, scale, _ = self.likelihood.unit
        return centre + scale * self.likelihood.targets

    def transform_inputs(self, X: Sequence[Tensor]) -> Sequence[Tensor]:
        """BoTorch's `fit_gpytorch_mll` calls this."""
        return X

    def _checked(self, episodes: Sequence[Tensor]) -> list[Tensor]:
        return [episode.detach() for episode in checked_episodes(episodes, len(self.columns))]

    def _checked_rewards(self, episodes: list[Tensor], rewards: Any) -> list[np.ndarray]:
        if list(columns := by_component(rewards)) != [None]:
            raise UserError("an EpisodeGP models one reward; RewardGP takes components")
        values = [part.numpy() for part in checked_rewards(episodes, columns[None])]
        for index, part in enumerate(values):
            self.likelihood.check(f"episode {index}", part)
        return values if self.likelihood.additive else [part.sum()[None] for part in values]

    @torch.no_grad()
    def observe(self, episodes: Sequence[Tensor], rewards: Sequence[Any]) -> None:
        """Add episodes, each with one score or a reward for each step. The work is linear in
        their steps, whatever was observed before."""
        episodes = [episode.clone() for episode in self._checked(episodes)]
        if isinstance(likelihood := self.likelihood, Verdicts):
            likelihood.verdicts += rewards
            values = [np.array([verdict.value]) for verdict in rewards]
        else:
            values = self._checked_rewards(episodes, rewards)
        self._follow_kernel()
        self.features = torch.cat([self.features, self.design(episodes)])
        self.episodes += episodes
        self.rewards += values
        wild, varied = likelihood.wild, likelihood.unit.varied
        likelihood.observe(self.rewards, self.features.new_tensor(list(map(len, self.episodes))))
        self._gather_contrasts(
            len(wild) if varied and wild.equal(likelihood.wild[: len(wild)]) else 0
        )

    @torch.no_grad()
    def rebase(self, episodes: Sequence[Tensor], seed: int = 0) -> None:
        """Make the features anew, to suit the observed episodes and these."""
        everyone, columns = self.episodes + self._checked(episodes), self.columns
        reference = Reference(
            everyone, columns, self.origin, self.kernel, self.rank, seed, len(self.episodes)
        )
        design = Design(self.terms, reference)
        if hasattr(self, "design") and not design.owners.equal(self.design.owners):
            raise UserError("a term's groups of features must stay the same after `prepare`")
        self.design = design
        self._take_features(design.of_reference[: len(self.episodes)])
        if not isinstance(self.likelihood, Verdicts):  # it would outlive `features` as their copy
            del design.of_reference

    def fit_terms(self, updates: int = 50, seed: int = 0) -> None:
        """Train the terms' own parameters on the observed totals. They count after `rebase`."""
        likelihood, tame = self.likelihood, (~self.likelihood.wild).nonzero()[:, 0].tolist()
        scored = Steps([self.episodes[row] for row in tame], self.columns, self.origin)
        scores, sites = likelihood.targets, None
        if isinstance(likelihood, Verdicts):
            self.weights()
            size = unit(likelihood.latent.std(correction=0), likelihood.latent.mean())
            scores, sites = (
                (likelihood.latent - likelihood.latent.mean()) / size,
                likelihood.about(tame[-ANCHORS:]),
            )
            sites = sites._replace(
                targets=(sites.targets - sites.mixing.sum(1) * likelihood.latent.mean()) / size,
                noise=sites.noise / size**2,
            )
        for term in self.terms:
            with blame(f"the term {term.name!r} failed"):
                if sites and isinstance(term, LevelTwo):
                    term.fit_sites(self.episodes, sites, updates, seed)
                else:
                    term.fit(scored, scores[tame].clamp(-TAME, TAME), updates, seed)
        self.variances.move_priors([term.prior for term in self.terms])

    def _take_features(self, features: Tensor) -> None:
        self.features = features
        self._kernel_state = joined([*self.kernel.state_dict().values()])
        self._gather_contrasts(0)

    @torch.no_grad()
    def _follow_kernel(self) -> None:
        """Compute the stored features again if the kernel has changed."""
        if not joined([*self.kernel.state_dict().values()]).equal(self._kernel_state):
            self._take_features(self.design(self.episodes) if self.episodes else self.features)

    def _gather_contrasts(self, start: int) -> None:
        """Add those of the episodes from `start` on. They keep the unit that they began in."""
        if not start:
            self.contrasts: Contrasts | None = None
            self.contrast_unit = self.likelihood.unit.scale
        self.contrasts = self._contrasts_of(range(start, len(self.episodes)), self.contrasts)

    def _contrasts_of(
        self, indices: Sequence[int], total: Contrasts | None = None, most: int | None = None
    ) -> Contrasts | None:
        """`total` plus some episodes' contrasts, from at most `most` steps of each."""
        wild: list[bool] = []  # read once, and only if there are contrasts
        for index in indices:
            rewards = self.rewards[index]
            if len(rewards) > 1 and not (wild := wild or self.likelihood.wild.tolist())[index]:
                rows = slice(None, None, -(-len(rewards) // (most or len(rewards))))
                features = self.design.of_steps(self.episodes[index][rows])
                standard = (rewards[rows] - rewards[0]) / self.contrast_unit
                standard = rounded(standard.clip(-STEP_LIMIT, STEP_LIMIT))
                new = Contrasts.of(features, features.new_tensor(standard))
                total = new if total is None else total.plus(new)
        return total

    def prior(self, contrasts: Contrasts | None) -> Prior:
        """The weights before the totals are seen, in the present standard unit."""
        step_noise, variances = self.likelihood.step_noise(), self.variances(self.design.groups)
        if contrasts is not None:
            ratio = float(rounded(self.contrast_unit / self.likelihood.unit.scale))
            gram, cross, squares, freedom = contrasts
            contrasts = Contrasts(gram, ratio * cross, ratio**2 * squares, freedom)
            even_step = 1 / self.likelihood.lengths.mean()  # for rewards that are all but constant
            step_noise = step_noise * (contrasts.squares / freedom + 1e-4 * even_step**2)
        if self.links is not None:
            count = self.links.shape[1]
            variances = torch.cat([variances, variances.new_ones(count) / count])
        return Prior(variances, contrasts, step_noise)

    def linked(self, features: Tensor, rows: list[int] | slice = slice(None)) -> Tensor:
        """The `features` of some observed episodes, with their links."""
        return features if self.links is None else torch.cat([features, self.links[rows]], 1)

    def weights(self) -> Posterior:
        """The posterior of the features' weights at the present hyper-parameters."""
        self._follow_kernel()
        return self.likelihood.posterior(self.prior(self.contrasts), self.linked(self.features))

    def walked_weights(self, earlier: Posterior | None = None) -> Posterior:
        """`weights` for a walk, in which only the variances have moved since the `earlier` ones.
        Many scores go through inducing episodes."""
        if earlier is None:
            self._follow_kernel()
        likelihood, prior = self.likelihood, self.prior(self.contrasts)
        features = self.linked(self.features)
        if not (isinstance(likelihood, Student) and len(features) > MANY):
            return likelihood.posterior(prior, features)
        noise = likelihood.training_noise()
        return InducedPosterior(prior, features, likelihood.targets, noise, earlier)

    def log_evidence(self, indices: Sequence[int], most_steps: int | None = None) -> Tensor:
        """That of some observed episodes in the standard unit, differentiable in the kernel.

        `most_steps` thins out each episode's per-step rewards, but not its total.
        """
        if isinstance(self.likelihood, Verdicts):
            with torch.no_grad():
                self.likelihood.posterior(self.prior(None), self.features)  # sites for the newest
        rows, mixing, targets, noise = self.likelihood.about(indices)
        prior = self.prior(self._contrasts_of(rows, most=most_steps))
        features = self.linked(self.design([self.episodes[row] for row in rows]), rows)
        return Posterior(prior, mixing @ features, targets, noise).log_evidence()

    def noise_of(self, episodes: Sequence[Tensor]) -> Tensor:
        """The noise variance of each episode's score."""
        return self.likelihood.variances(episodes)

    def held_out(self, episodes: Any, rewards: Sequence[Any]) -> tuple[Tensor, Tensor, Tensor]:
        """Some episodes' totals, with the mean and the variance that the model predicts."""
        if not self.likelihood.additive:
            raise UserError("assess needs the default likelihood; this model's output is latent")
        episodes = self._checked(episodes)
        totals = [values.sum() for values in self._checked_rewards(episodes, rewards)]
        output = self(episodes)
        variances = output.lazy_covariance_matrix.diagonal().clamp(min=0)
        return self.features.new_tensor(totals), output.mean, variances + self.noise_of(episodes)

    def forward(self, episodes: Sequence[Tensor]) -> MultivariateNormal:
        features, (centre, scale, _) = self.design(self._checked(episodes)), self.likelihood.unit
        if self.training:
            if not self.likelihood.additive:
                self.weights()  # which finds the Gaussian observations anew
            # p(totals, contrasts) = p(totals | contrasts) p(contrasts); the last is an added term.
            prior = self.prior(self._contrasts_of(range(len(self.episodes))))
            self.update_added_loss_term("step_evidence", AddedTerm(prior.log_evidence))
            mean, root = prior.project(features)
            covariance = RootLinearOperator(scale * root)
        else:
            mean, matrix = self.weights().predict(features)
            covariance = DenseLinearOperator(scale**2 * matrix)
        output = ExactNormal(centre + scale * mean, covariance)
        output.inputs = None if self.training else episodes
        return output
