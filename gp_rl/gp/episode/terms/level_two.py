"""`EpisodeKernel` as a term: finite features that give its covariance, and credit by prefixes."""

import math
from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from gp_rl.compute.products import product
from gp_rl.compute.waiting import cholesky
from gp_rl.gp.episode.embeddings import add_parameter
from gp_rl.gp.episode.features import LIMIT
from gp_rl.gp.episode.level_two import EpisodeKernel
from gp_rl.gp.episode.likelihoods.base import Sites
from gp_rl.gp.episode.steps import Steps
from gp_rl.gp.episode.terms.base import Online, Reference, Term
from gp_rl.gp.noisy_kernel import log_prior
from gp_rl.gp.safeguards import hold_in_supports, optional_fit
from gp_rl.kernels.inducing import whiten

ANCHORS = 256  # the latest scored episodes, at which the covariance is exact
WAVES = 128  # random features for the rest of it
RATE, NETWORK_RATE = 0.08, 3e-3
NOISE, NOISE_FLOOR = math.exp(-5), 2e-4
PRIORS = {"occupancy": -6.0, "trace": -1.0}  # the first gains more from fitting its parameters
# A term that was fitted to a few scores explains them whatever they are, so its prior starts lower.
HANDICAP, FEW, ENOUGH = 9.0, 20, 44
VERDICT_WORTH = 0.5  # in scores
JITTER = 1e-7


class LevelTwo(Term):
    """Its parameters are fitted to the scores as if it were alone. The model then weighs it
    against the other terms, which a joint fit of a hundred scores does badly."""

    def __init__(self, embedding: str, reference: Reference, own_kernel: bool) -> None:
        self.embedding, kernel = embedding, reference.kernel if own_kernel else None
        self.prior = PRIORS[embedding] - HANDICAP
        self.module = EpisodeKernel(reference.episodes, embedding, kernel, min(reference.rank, 128))
        add_parameter(self.module, "log_noise", 1, 2.0)
        self.module.to(reference.lengths.device)

    @property
    def name(self) -> str:
        return self.embedding

    def fit(self, scored: Steps, scores: Tensor, updates: int, seed: int) -> None:
        scores = scores[-ANCHORS:]
        self._handicap(len(scores))
        if (spread := scores.std(correction=0)) > 0:
            targets = (scores - scores.mean()) / spread
            self._climb(scored.episodes[-ANCHORS:], targets, lambda gram: gram, updates, seed)

    def fit_sites(self, episodes: Sequence[Tensor], sites: Sites, updates: int, seed: int) -> None:
        """`fit` for verdicts, each of which tells less than a score."""
        self._handicap(VERDICT_WORTH * len(sites.targets))

        def observed(gram: Tensor) -> Tensor:
            return sites.mixing @ gram @ sites.mixing.mT + sites.noise.diag()

        if len(sites.episodes) > 1:
            self._climb(
                [episodes[row] for row in sites.episodes], sites.targets, observed, updates, seed
            )

    def _handicap(self, scores: float) -> None:
        self.prior = PRIORS[self.name] - float(np.interp(scores, [FEW, ENOUGH], [HANDICAP, 0]))

    def _climb(
        self,
        episodes: Sequence[Tensor],
        targets: Tensor,
        observed: Callable[[Tensor], Tensor],
        updates: int,
        seed: int,
    ) -> None:
        """The marginal likelihood. `observed` maps the episodes' covariance to the `targets`'."""
        kernel = self.module
        assert isinstance(kernel, EpisodeKernel)
        kernel.suit(episodes, seed)

        def loss() -> Tensor:
            embeddings = kernel.embedding(*kernel.reference)
            centre, size = kernel.scaling(embeddings)
            embeddings = (embeddings - centre) / size
            noise = (NOISE * kernel.log_noise.exp() + NOISE_FLOOR).expand(len(episodes))
            root = cholesky(observed(kernel.between(embeddings, embeddings) + 1 + noise.diag()))
            misfit = whiten(targets[None], root).square().sum() / 2
            return misfit + root.diagonal().log().sum() - log_prior(kernel)

        layers = (m for m in kernel.modules() if not hasattr(m, "named_priors"))
        network = {p for layer in layers for p in layer.parameters(recurse=False)}
        trained = [p for p in kernel.parameters() if p.requires_grad]
        optimizer = torch.optim.Adam(
            [
                {"params": [p for p in trained if (p in network) == slow], "lr": rate}
                for slow, rate in ((False, RATE), (True, NETWORK_RATE))
            ],
            betas=(0.8, 0.95),
            fused=targets.is_cpu,
        )
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.3, updates)
        with optional_fit(loss, kernel), torch.enable_grad():
            hold_in_supports(optimizer, kernel)
            for _ in range(updates):
                optimizer.zero_grad()
                loss().backward()
                optimizer.step()
                schedule.step()
        with torch.no_grad():
            kernel.suit(episodes[-1:], seed)  # which lets go of the graph

    @torch.no_grad()
    def prepare(self, reference: Reference) -> None:
        self.kernel = kernel = deepcopy(self.module).requires_grad_(False)
        anchors = reference.episodes[: reference.scored if reference.scored > 1 else None]
        kernel.suit(anchors[-ANCHORS:], reference.seed)
        embeddings = kernel.embedding(*kernel.reference)
        self.centre, self.size = kernel.scaling(embeddings)
        self.linear, self.curved, self.length = kernel.weights
        self.anchors = (embeddings - self.centre) / self.size / self.length
        gram = self._near(self.anchors)
        self.root = cholesky(gram + JITTER * gram.diagonal().diag())
        rng = np.random.default_rng(reference.seed)
        self.directions = gram.new_tensor(rng.standard_normal((len(self.centre), WAVES // 2)))
        self.known = whiten(self._waves(self.anchors).mT, self.root).mT

    def _near(self, points: Tensor) -> Tensor:
        halves = points.square().sum(1, keepdim=True) / 2 + self.anchors.square().sum(1) / 2
        return product(points, self.anchors.mT).sub(halves).clamp(max=0).exp()

    def _waves(self, points: Tensor) -> Tensor:
        angles = product(points, self.directions)
        return torch.cat([angles.cos(), angles.sin()], 1) / math.sqrt(WAVES // 2)

    def features(self, steps: Steps) -> Tensor:
        """The exponential is Nyström's features, and random ones less what those explain of them
        (Wilson and others 2020). Without the second, a far episode would seem well known."""
        scaled = (
            self.kernel.embedding(*self.kernel.inputs(steps.episodes)) - self.centre
        ) / self.size
        exact = whiten(self._near(scaled / self.length), self.root)
        curved = torch.cat([exact, self._waves(scaled / self.length) - exact @ self.known], 1)
        return torch.cat([self.linear.sqrt() * scaled, self.curved.sqrt() * curved], 1)

    def groups(self, count: int) -> tuple[Tensor, list[Hashable]]:
        curved = torch.arange(count, device=self.centre.device) >= len(self.centre)
        return curved.long(), [self.name] * 2

    def credit(self, steps: Steps, weights: Tensor) -> Tensor:
        """A step earns the change in the term when it takes the place of the batch's mean step."""
        points, phases, _ = self.kernel.inputs(steps.episodes)
        own, times = self.kernel.embedding(points, phases, [1] * len(points)), steps.times
        usual = own.new_zeros(max(steps.counts), own.shape[1]).index_add_(0, times, own)
        usual /= len(steps.lengths)
        so_far, ends = own.cumsum(0), steps.firsts + steps.lengths - 1
        to_come = (usual.sum(0) - usual.cumsum(0))[times]
        to_come[ends] = 0
        prefixes = so_far - steps.per_step((so_far - own)[steps.firsts]) + to_come
        scaled = (torch.cat([usual.sum(0)[None], prefixes]) - self.centre) / self.size

        values = self._values(scaled, weights)
        return steps.increments(values[1:], values[0])

    def _values(self, scaled: Tensor, weights: Tensor) -> Tensor:
        """`features @ weights` at some scaled embeddings, without making the features."""
        linear, exact, waves = weights.split([len(self.centre), len(self.anchors), WAVES])
        on_anchors = torch.linalg.solve_triangular(
            self.root.mT, exact - self.known @ waves, upper=True
        )
        points = scaled / self.length
        curved = self._near(points) @ on_anchors + self._waves(points) @ waves
        return self.linear.sqrt() * scaled @ linear + self.curved.sqrt() * curved

    def online(self, weights: Tensor) -> Online:
        """The term as a sum over steps, by its mean slope at the scored episodes."""
        with torch.enable_grad():
            scaled = (self.anchors * self.length).requires_grad_()
            (slopes,) = torch.autograd.grad(self._values(scaled, weights[:, None]).sum(), scaled)
        function = self.kernel.embedding.frozen(slopes.mean(0) / self.size)
        standardise, length = self.kernel.standardise, float(np.mean(self.kernel.reference[2]))
        mean, spread = standardise.mean.numpy(force=True), standardise.spread.numpy(force=True)

        def rewards(steps: np.ndarray, times: np.ndarray) -> np.ndarray:
            points = np.minimum(np.maximum((steps - mean) / spread, -LIMIT), LIMIT).astype(float)
            return function(points, np.minimum((times + 0.5) / length, 1))

        return rewards
