"""Pass or fail, ratings and comparisons, alone or among scores. docs/verdicts.md has the model."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gp_rl.episodes import COMPARISON, PASS, RATING, SCORE, Verdict
from gp_rl.gp.episode.likelihoods.base import SAMPLES, ScoreLikelihood, Sites
from gp_rl.gp.episode.likelihoods.intervals import Intervals, Tilted, cavities, sites, tilted
from gp_rl.gp.episode.likelihoods.ratings import blur_and_cuts
from gp_rl.gp.episode.likelihoods.student import Student
from gp_rl.gp.episode.likelihoods.verdict_layout import OUTCOMES, Layout
from gp_rl.gp.episode.priors import add_log_variance, prior_slopes
from gp_rl.gp.episode.solver import Posterior, Prior
from gp_rl.gp.episode.unit import Unit

# The priors' centres. Blurs and slips are for passes, ratings and comparisons in turn.
LOG_BLURS, LOGIT_SLIPS = (-6.0, -6.0, -7.0), (-3.5, -3.0, -2.0)
LOG_STRICTNESS = -5.0  # its variance between raters
TIE = 0.02  # half the band for ties
SLIP_SPREAD, WIDTH_SPREAD = 0.6, 1.5
KIND_LEVEL = 100.0  # the variance of where the threshold for a pass lies
SWEEPS, FIRST_SWEEPS, DAMPING = 2, 16, 0.5
HELD_OUT, SLIP, SCALED = range(3)  # rows of `noise_levels`; then the blur and cut-points


class Verdicts(ScoreLikelihood):
    """A verdict tells between which bounds u + noise lies, unless it is a slip.

    u is an episode's latent value less its rater's strictness, or the difference of two episodes'.
    Predictions are of one kind, `reports`: scores if there are any, or else the chance of a pass,
    the rating, or for comparisons the latent value.
    """

    additive = False
    log_tie: Tensor
    sites: Tensor
    layout: Layout

    def __init__(self) -> None:
        super().__init__()
        self.verdicts: list[Verdict] = []
        self.scores, new = Student(), self.lengths.new_tensor
        add_log_variance(self, "log_blurs", new(LOG_BLURS))
        add_log_variance(self, "log_strictness", new([LOG_STRICTNESS]))
        self.register_buffer("logit_slips", new(LOGIT_SLIPS))
        self.register_buffer("log_tie", new([math.log(TIE)]))
        self.register_buffer("sites", self.lengths.new_zeros(2, 0))

    def observe(self, rewards: Sequence[np.ndarray], lengths: Tensor) -> None:
        """`verdicts` must have been added to first."""
        self.layout = layout = Layout(self.verdicts, lengths)
        self.lengths, self.wild = lengths, torch.zeros_like(lengths, dtype=torch.bool)
        self.reports, self.additive = layout.reports, layout.reports == SCORE
        if layout.scored:
            self.scores.observe([rewards[row] for row in layout.scored], lengths[layout.scored])
        self.unit = self.scores.unit if self.additive else Unit(varied=layout.varied)
        self.free_scale = not self.additive
        self.sites = torch.nn.functional.pad(
            self.sites, (0, len(layout.guess) - self.sites.shape[1])
        )
        self.targets = lengths.new_zeros(len(layout.firsts))

    def _intervals(self) -> Intervals:
        layout = self.layout
        low, high = layout.bounds * self.log_tie.exp()
        blur, slip = layout.kinds @ self.log_blurs.exp(), layout.kinds @ self.logit_slips.sigmoid()
        return Intervals(low, high, blur, slip, layout.guess)

    def posterior(self, prior: Prior, features: Tensor) -> Posterior:
        """The offsets' weights come last. Each call brings the sites nearer their goal."""
        if not self.verdicts:
            return Posterior(prior, features, self.targets, self.targets)
        layout = self.layout
        offsets = self.log_strictness.exp().repeat(layout.offsets.shape[1])
        offsets[: layout.thresholds] = KIND_LEVEL
        variances = torch.cat([prior.deviations.square(), offsets])
        prior = Prior(variances, None, prior.step_noise)
        rows = torch.cat([layout.of_rows(features), layout.offsets], 1)
        with torch.no_grad():
            self._propagate((rows * variances) @ rows.mT)
        found = Posterior(prior, rows, self.targets, self.training_noise())
        own, of_offsets = found.mean.detach().tensor_split([features.shape[1]])
        self.latent, self._offsets = features.detach() @ own, layout.offsets @ of_offsets
        return found

    def _propagate(self, gram: Tensor) -> None:
        count, outcomes = len(self.layout.scored), self._intervals()
        noise = self.scores.training_noise()
        of_scores = torch.stack([1 / noise, self.scores.targets / noise])
        for _ in range(SWEEPS if self.sites[0].all() else FIRST_SWEEPS):
            both = torch.cat([of_scores, self.sites], 1)
            cavity = cavities(gram, both[0], both[1], slice(count, None))
            self._tilted: Tilted = tilted(outcomes, *cavity)
            self.sites = self.sites.lerp(self.layout.worths * sites(self._tilted, *cavity), DAMPING)
        self.targets = torch.cat([self.scores.targets, self.sites[1] / self.sites[0]])

    def training_noise(self) -> Tensor:
        """For each row of the layout, as are the `targets`."""
        return torch.cat([self.scores.training_noise(), 1 / self.sites[0]])

    def about(self, episodes: Sequence[int]) -> Sites:
        layout = self.layout
        sides = torch.stack([layout.firsts, layout.seconds])
        rows = torch.isin(sides, sides.new_tensor(list(episodes))).any(0)
        mixing = layout.of_rows(torch.ones_like(self.lengths).diag())[rows]
        used = mixing.any(0)
        targets, noise = self.targets - self._offsets, self.training_noise()
        return Sites(used.nonzero()[:, 0].tolist(), mixing[:, used], targets[rows], noise[rows])

    def coordinates(self) -> list[Tensor]:
        own = [self.log_blurs, self.log_strictness, self.logit_slips, self.log_tie]
        return own * bool(self.verdicts) + self.scores.coordinates() * bool(
            len(self.scores.lengths)
        )

    def slopes(
        self, posterior: Posterior, features: Tensor, totals: Tensor, steps: Tensor
    ) -> Tensor:
        """With the cavities held still, which is exact where the sites have settled."""
        centres = self.logit_slips.new_tensor(LOGIT_SLIPS)
        if not self.verdicts:
            return features[:, :0]
        layout, found = self.layout, self._tilted
        moving = layout.bounds.nan_to_num(posinf=0, neginf=0) * self.log_tie.exp()
        by_log_tie = found.by_low * moving[0] + found.by_high * moving[1]

        def summed(rows: Tensor, offset: Tensor | float = 0.0, spread: float = math.inf) -> Tensor:
            """Of rows (n, c) of gradients, and of a normal prior."""
            own = rows.sum(0) - offset / spread**2, rows.square().sum(0) + 1 / spread**2
            return torch.stack(own)

        raters = layout.offsets.shape[1] - layout.thresholds
        of_offsets = features[:, features.shape[1] - raters :].sum(1, keepdim=True)
        variances = torch.cat([summed(found.by_log_blur[:, None] * layout.kinds), of_offsets], 1)
        variances[0] += prior_slopes(self)[: variances.shape[1]]
        parts = [
            variances,
            summed(
                found.by_logit_slip[:, None] * layout.kinds, self.logit_slips - centres, SLIP_SPREAD
            ),
            summed(by_log_tie[:, None], self.log_tie - math.log(TIE), WIDTH_SPREAD),
        ]
        if count := len(layout.scored):
            parts.append(self.scores.slopes(posterior, features, totals[:, :count], steps))
        return torch.cat(parts, 1)

    def noise_levels(self) -> Tensor:
        if self.additive or not self.verdicts:
            return self.scores.noise_levels()
        kind = (PASS, RATING, COMPARISON).index(self.reports)
        first = (
            self._tilted.log_chance.sum(),
            self.logit_slips[kind].sigmoid(),
            (self.log_blurs[kind] / 2).exp(),
        )
        return torch.stack(first)

    def scaled_levels(self, levels: Tensor, divisors: Tensor, values: Tensor) -> Tensor:
        """With cut-points, for draws that were divided so. `values` (n, k) are the episodes'."""
        head, blur, marks = levels[:SCALED], levels[SCALED:] / divisors, self.layout.marks
        if self.reports == RATING:
            return torch.cat([head, blur_and_cuts(values[[*marks]], [*marks.values()], head[SLIP])])
        return torch.cat([head, blur, *[0 * blur] * (self.reports == PASS)])

    def noise(self, levels: Tensor, draws: Tensor, lengths: Tensor) -> Tensor:
        """An outcome that is all but certain tells little, as if it were very noisy."""
        if self.additive or not self.verdicts:
            return self.scores.noise(levels, draws, lengths)
        blur = levels[SCALED].square() + draws.var(1, correction=0, keepdim=True)
        if len(levels) == SCALED + 1:
            return blur
        gaps = (draws.mean(1, keepdim=True) - levels[SCALED + 1 :].mean(1)).square().amin(1, True)
        return blur * (gaps / blur / 2).clamp(max=10).exp()

    def _outcomes(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The values of the reported kind, and the chance that a slip gives each."""
        marks = sorted({*self.layout.marks.values()})
        guesses = {mark: 1 / len(marks) for mark in marks}
        if self.reports == PASS:
            guesses = {value: guess for value, (*_, guess) in OUTCOMES[PASS].items()}
        return like.new_tensor(list(guesses)), like.new_tensor(list(guesses.values()))

    def _above(self, levels: Tensor, draws: Tensor) -> Tensor:
        """(N, k, cut-points): the chance of an outcome above each."""
        above = torch.special.ndtr(
            (draws[..., None] - levels[SCALED + 1 :].mT) / levels[SCALED, :, None]
        )
        return above.lerp(1 - self._outcomes(draws)[1].cumsum(0)[:-1], levels[SLIP, :, None])

    def expected(self, levels: Tensor, draws: Tensor) -> Tensor:
        if self.reports not in (PASS, RATING):
            return draws
        values = self._outcomes(draws)[0]
        return values[0] + self._above(levels, draws) @ values.diff()

    def simulate(
        self, levels: Tensor, draws: Tensor, noise: Tensor, rng: np.random.Generator
    ) -> Tensor:
        if self.reports not in (PASS, RATING):
            return self.scores.simulate(levels, draws, noise, rng) if self.additive else draws
        chances = draws.new_tensor(rng.random((SAMPLES, draws.shape[1], 1)))
        places = (chances < self._above(levels, draws)[:, None]).sum(-1)
        return self._outcomes(draws)[0][places.flatten(1)]
