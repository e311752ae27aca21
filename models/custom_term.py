"""A term of your own: a score that depends on when things happen.

    python models/custom_term.py

The built-in terms see sums and summaries, so they cannot tell "up, then down" from its reverse
unless the time is in the observation. From the command line: `--terms custom_term:Timing`.
"""

import numpy as np
import torch
from torch import Tensor

import gp_rl


class Timing(gp_rl.Term):
    """Each action times a few cosines of the time, summed over the episode."""

    def of_steps(self, steps: gp_rl.Steps) -> Tensor:
        phases = (steps.times + 0.5) / steps.per_step(steps.lengths)
        waves = torch.cos(torch.pi * phases[:, None] * torch.arange(1, 5).to(phases))
        return (steps.actions[:, :, None] * waves[:, None]).flatten(1)

    def features(self, steps: gp_rl.Steps) -> Tensor:
        return steps.add_up(self.of_steps(steps))

    def credit(self, steps: gp_rl.Steps, weights: Tensor) -> Tensor:
        """Optional. Without it the last step earns the whole term, and a policy learns slower."""
        return self.of_steps(steps) @ weights


def score(episode: gp_rl.Episode) -> float:
    """Push in the first half, and pull in the second."""
    return float(episode.actions[:10].sum() - episode.actions[10:].sum())


def main() -> None:
    rng = np.random.default_rng(0)
    logged = [(rng.normal(size=(21, 2)), rng.uniform(-1, 1, (20, 1))) for _ in range(200)]
    for name, terms in (("built-in terms", []), ("with Timing", [Timing()])):
        study = gp_rl.OfflineStudy(logged, budget=20, terms=terms).score(score)
        truth = np.array(list(map(score, study.episodes)))
        errors = study.predict(steps=False).scores.mean - truth
        print(f"{name}: 20 scores explain this share of all: {1 - errors.var() / truth.var():.2f}")


if __name__ == "__main__":
    main()
