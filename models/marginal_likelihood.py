"""Fit a kernel by marginal likelihood from episode scores alone, and check its calibration.

    python models/marginal_likelihood.py

Each score is the sum of an unknown reward over the episode's steps. The plot goes to
calibration.png in the working folder.
"""

import gpytorch
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

import gp_rl


def make_episodes(count: int) -> list[Tensor]:
    """Random walks in the plane, of 5 to 15 steps."""
    lengths = torch.randint(5, 16, (count,)).tolist()
    return [torch.randn(2) + 0.2 * torch.randn(steps, 2).cumsum(0) for steps in lengths]


def costly_score(episode: Tensor) -> Tensor:
    return torch.sin(2 * episode[:, 0]).sum() + 0.3 * torch.randn(())


def draw_calibration(held_out: gp_rl.Assessment, path: str) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    scores, intervals = figure.subplots(1, 2)
    scores.errorbar(held_out.values, held_out.means, 1.645 * held_out.deviations, fmt=".", lw=0.5)
    scores.set(xlabel="held-out score", ylabel="prediction, with its 90% interval")
    levels = np.linspace(0, 1, 21)
    intervals.plot(levels, [held_out.coverage(level) for level in levels], marker=".")
    intervals.set(xlabel="level of the interval", ylabel="share of the scores inside")
    for axes in (scores, intervals):
        axes.axline((0, 0), slope=1, color="grey", lw=0.8)
    figure.savefig(path)


def main() -> None:
    torch.manual_seed(0)
    paid, unseen = make_episodes(120), make_episodes(300)
    prior = gpytorch.priors.LogNormalPrior(0.0, 1.0)
    kernel = gpytorch.kernels.RBFKernel(ard_num_dims=2, lengthscale_prior=prior)
    scores = [costly_score(episode) for episode in paid]
    model = gp_rl.RewardGP(paid, scores, gpytorch.kernels.ScaleKernel(kernel))

    # GPyTorch's usual loop. gp_rl.fit(model) or BoTorch's fit_gpytorch_mll would do too.
    mll = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(150):
        optimizer.zero_grad()
        loss = -mll(model(*model.train_inputs), model.train_targets)
        loss.backward()
        optimizer.step()

    held_out = gp_rl.assess(model, unseen, [costly_score(episode) for episode in unseen])
    draw_calibration(held_out, "calibration.png")
    print(f"lengthscales {kernel.lengthscale[0].detach().numpy().round(2)}")
    print(f"held-out log-likelihood {held_out.log_likelihood:.2f}, error {held_out.error:.2f}")
    print(f"share in the 90% interval {held_out.coverage(0.9):.2f}")


if __name__ == "__main__":
    main()
