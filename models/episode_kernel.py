"""A kernel on whole episodes in a plain GPyTorch model, for a score that is no sum over steps.

    python models/episode_kernel.py

A walk leaves heat behind, and is scored by how close that comes to a target. What a step is worth
depends on where the others went.
"""

import gpytorch
import torch
from torch import Tensor

import gp_rl


def make_walks(count: int) -> list[Tensor]:
    return [0.5 * torch.randn(steps, 2).cumsum(0) for steps in torch.randint(8, 13, (count,))]


def score(walk: Tensor) -> Tensor:
    heat = (-(walk[:, :1] - torch.linspace(-2, 2, 5)).square()).exp().sum(0)
    return -(heat - 2).square().sum().double()


class Model(gpytorch.models.ExactGP):
    def __init__(self, walks: list[Tensor], scores: Tensor) -> None:
        rows = gp_rl.EpisodeKernel.pack(walks, steps=12)
        super().__init__(rows, scores, gpytorch.likelihoods.GaussianLikelihood())
        self.mean_module = gpytorch.means.ConstantMean()
        self.covar_module = gp_rl.EpisodeKernel(walks, "occupancy", rank=64)

    def forward(self, rows: Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(
            self.mean_module(rows), self.covar_module(rows)
        )


def main() -> None:
    torch.manual_seed(0)
    walks = make_walks(280)
    scores = torch.stack(list(map(score, walks)))
    scores = (scores - scores[:80].mean()) / scores[:80].std()

    model = Model(walks[:80], scores[:80]).double()
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.15)
    for _ in range(80):
        optimizer.zero_grad()
        (-evidence(model(*model.train_inputs), model.train_targets)).backward()
        optimizer.step()

    with torch.no_grad():
        errors = model.eval()(gp_rl.EpisodeKernel.pack(walks[80:], steps=12)).mean - scores[80:]
    print(f"80 scores explain this share of 200 others: {1 - errors.var() / scores[80:].var():.2f}")


if __name__ == "__main__":
    main()
