"""A sparse variational reward GP, trained on minibatches of episode scores.

    python models/sparse_variational.py

It is GPyTorch's own `ApproximateGP`, with one change: a score is a sum over steps, so its
covariance with the inducing points comes from `episode_covariance`. A step of training costs the
same however many episodes there are, and any likelihood will do; this one forgives wild scores.
"""

import gpytorch
import torch
from gpytorch.distributions import MultivariateNormal
from linear_operator.operators import DiagLinearOperator
from torch import Tensor

import gp_rl


class SparseRewardGP(gpytorch.models.ApproximateGP):
    def __init__(self, inducing_points: Tensor) -> None:
        values = gpytorch.variational.CholeskyVariationalDistribution(len(inducing_points))
        super().__init__(gpytorch.variational.VariationalStrategy(self, inducing_points, values))
        kernel = gpytorch.kernels.RBFKernel(ard_num_dims=inducing_points.shape[1])
        self.covar_module = gpytorch.kernels.ScaleKernel(kernel)

    def forward(self, steps: Tensor) -> MultivariateNormal:
        return MultivariateNormal(torch.zeros_like(steps[:, 0]), self.covar_module(steps))

    def scores(self, episodes: list[Tensor]) -> MultivariateNormal:
        """Each score's marginal under the variational posterior, which is whitened."""
        self.train(self.training)  # clears what GPyTorch has cached of the last parameters
        kernel, inducing = self.covar_module, self.variational_strategy.inducing_points
        packed = torch.cat(episodes), [len(episode) for episode in episodes]
        cross = gp_rl.episode_covariance(kernel, inducing, [1] * len(inducing), other=packed)
        root = torch.linalg.cholesky(kernel(inducing).add_jitter(1e-6).to_dense())
        features = torch.linalg.solve_triangular(root, cross.to_dense(), upper=False)
        values = self.variational_strategy.variational_distribution
        change = (features * (values.covariance_matrix @ features - features)).sum(0)
        variances = gp_rl.episode_covariance(kernel, *packed).diagonal() + change
        return MultivariateNormal(values.mean @ features, DiagLinearOperator(variances))


def true_reward(steps: Tensor) -> Tensor:
    return torch.sin(2 * steps[:, 0]) * torch.cos(steps[:, 1])


def main() -> None:
    torch.manual_seed(0)
    lengths = torch.randint(5, 16, (5000,)).tolist()
    episodes = [(torch.randn(2) + 0.2 * torch.randn(t, 2).cumsum(0)).double() for t in lengths]
    noise = 0.3 * torch.distributions.StudentT(3.0).sample((len(episodes),))
    scores = torch.stack([true_reward(episode).sum() for episode in episodes]) + noise

    model = SparseRewardGP(torch.stack([episode[0] for episode in episodes[:64]])).double()
    likelihood = gpytorch.likelihoods.StudentTLikelihood().double()
    elbo = gpytorch.mlls.VariationalELBO(likelihood, model, num_data=len(episodes))
    optimizer = torch.optim.Adam([*model.parameters(), *likelihood.parameters()], lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 400)
    for rows in torch.randint(len(episodes), (400, 64)):
        optimizer.zero_grad()
        loss = -elbo(model.scores([episodes[row] for row in rows]), scores[rows])
        loss.backward()
        optimizer.step()
        schedule.step()

    with torch.no_grad():
        steps = torch.randn(1000, 2).double()
        predicted = model.eval().scores(list(steps[:, None])).mean  # episodes of one step
        errors = predicted - true_reward(steps)
    print(f"explained variance of the reward {1 - errors.var() / true_reward(steps).var():.3f}")


if __name__ == "__main__":
    main()
