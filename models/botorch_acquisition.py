"""Let stock BoTorch acquisition functions choose whom to pay: alone, and in a training run.

    python models/botorch_acquisition.py

An `EpisodeModel` is a BoTorch model whose inputs are the indices of some episodes.
"""

import torch
from botorch.acquisition import (
    AcquisitionFunction,
    LogExpectedImprovement,
    qNegIntegratedPosteriorVariance,
)
from botorch.fit import fit_gpytorch_mll
from botorch.optim import optimize_acqf_discrete
from gpytorch.mlls import ExactMarginalLogLikelihood

import gp_rl


def find_the_best_episode() -> None:
    episodes = list(torch.randn(300, 1, 2) + 0.2 * torch.randn(300, 8, 2).cumsum(1))
    scores = torch.stack([-(episode - 1).square().sum() for episode in episodes]).double()
    paid = list(range(6))
    gp = gp_rl.RewardGP(episodes[:6], scores[:6])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(gp.likelihood, gp))

    model = gp_rl.EpisodeModel.of(gp, episodes)
    for _ in range(10):
        improvement = LogExpectedImprovement(model, best_f=scores[paid].max())
        unpaid = model.choices[[index for index in range(300) if index not in paid]]
        pick, _ = optimize_acqf_discrete(improvement, q=1, choices=unpaid)
        model = model.condition_on_observations(pick, scores[pick.long()])
        paid.append(int(pick))
    print(f"16 scores found number {(scores >= scores[paid].max()).sum()} of 300 episodes")


def least_variance(model: gp_rl.EpisodeModel) -> AcquisitionFunction:
    return qNegIntegratedPosteriorVariance(model, mc_points=model.choices)


def main() -> None:
    torch.manual_seed(0)
    find_the_best_episode()
    trainer = gp_rl.Trainer(
        "CartPole-v1", feedback="episode", budget=12, acquisition=least_variance
    )
    last = trainer.learn(12).metrics[-1]
    print(f"from {last['paid_episodes']} scores, CartPole's return is {last['true_return']:.0f}")


if __name__ == "__main__":
    main()
