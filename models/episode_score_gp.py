"""A GP on whole-episode scores: choose whom to score, fit the kernel, and predict the rest.

    python models/episode_score_gp.py

Each score is the sum of an unknown reward over the episode's steps. To try your own problem,
change `make_episodes`, `costly_score` and the kernel in `main`.
"""

import gpytorch
import torch
from torch import Tensor

import gp_rl


def make_episodes(count: int) -> list[Tensor]:
    """Random walks in the plane, of 10 to 30 steps."""
    return [
        torch.randn(2).double() + 0.2 * torch.randn(steps, 2).double().cumsum(0)
        for steps in torch.randint(10, 31, (count,)).tolist()
    ]


def costly_score(episode: Tensor) -> Tensor:
    return torch.sin(2 * episode[:, 0]).sum() + 0.1 * torch.randn(())


def pack(episodes: list[Tensor]) -> tuple[Tensor, list[int]]:
    return torch.cat(episodes), [len(episode) for episode in episodes]


def main() -> None:
    torch.manual_seed(0)
    episodes = make_episodes(200)
    kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=2)).double()
    likelihood = gpytorch.likelihoods.GaussianLikelihood().double()

    rule = gp_rl.select(gp_rl.episode_covariance(kernel, *pack(episodes), rank=128), 24)
    chosen = rule.indices.tolist()
    paid = [episodes[index] for index in chosen]
    scores = torch.stack([costly_score(episode) for episode in paid])

    def marginal() -> gpytorch.distributions.MultivariateNormal:
        covariance = gp_rl.episode_covariance(kernel, *pack(paid))
        prior = gpytorch.distributions.MultivariateNormal(torch.zeros_like(scores), covariance)
        return likelihood(prior)

    optimizer = torch.optim.Adam([*kernel.parameters(), *likelihood.parameters()], lr=0.2)
    for _ in range(100):
        optimizer.zero_grad()
        loss = -marginal().log_prob(scores)
        loss.backward()
        optimizer.step()

    with torch.no_grad():
        unpaid = [episode for index, episode in enumerate(episodes) if index not in chosen]
        cross = gp_rl.episode_covariance(kernel, *pack(unpaid), other=pack(paid))
        predicted = cross @ torch.linalg.solve(marginal().covariance_matrix, scores)
    truth = torch.stack([costly_score(episode) for episode in unpaid])
    print(f"paid for {len(paid)} of {len(episodes)} episodes")
    print(f"lengthscales {kernel.base_kernel.lengthscale[0].detach().numpy().round(2)}")
    print(f"explained variance {1 - (predicted - truth).square().mean() / truth.var():.3f}")


if __name__ == "__main__":
    main()
