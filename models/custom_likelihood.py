"""A likelihood of your own: the score is a count, such as the colonies on a plate.

    python models/custom_likelihood.py

From the command line: `--likelihood custom_likelihood:counts`. A GPyTorch likelihood works too.
"""

import numpy as np
import torch
from torch import Tensor

import gp_rl

rng = np.random.default_rng(0)


def counts(latent: Tensor) -> torch.distributions.Distribution:
    """The GP's terms add up to the log of the expected count."""
    return torch.distributions.Poisson(latent.exp())


def expected_colonies(episode: gp_rl.Episode) -> float:
    return float(np.exp(1 + 0.4 * episode.actions.sum()))


def colonies(episode: gp_rl.Episode) -> int:
    return rng.poisson(expected_colonies(episode))


def main() -> None:
    logged = [(rng.normal(size=(11, 2)), rng.uniform(-1, 1, (10, 1))) for _ in range(200)]
    study = gp_rl.OfflineStudy(logged, budget=16, likelihood=counts).score(colonies)
    found = study.predict(steps=False).scores
    fresh = np.array(list(map(colonies, study.episodes)))
    held = np.mean((found.low <= fresh) & (fresh <= found.high))
    print(f"the 90% intervals, whose ends are whole counts, hold {held:.0%} of new counts")
    truth = list(map(expected_colonies, study.episodes))
    print(f"correlation with the expected counts: {np.corrcoef(found.mean, truth)[0, 1]:.2f}")


if __name__ == "__main__":
    main()
