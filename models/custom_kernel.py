"""A kernel of your own: check it, sum it over episodes, and train with it.

    python models/custom_kernel.py

The same factory works from the command line, in the folder that holds this file:

    gp-rl train Pendulum-v1 --kernel custom_kernel:make_kernel
    gp-rl reps swing-up --kernel custom_kernel:make_kernel
"""

from typing import Any

import gpytorch
import torch
from torch import Tensor

import gp_rl


class CauchyKernel(gpytorch.kernels.Kernel):
    """1 / (1 + r²): smooth like the RBF kernel, but with a long tail."""

    has_lengthscale = True

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        x1, x2 = x1 / self.lengthscale, x2 / self.lengthscale
        return 1 / (1 + self.covar_dist(x1, x2, diag=diag, square_dist=True, **params))


def make_kernel(columns: gp_rl.Columns) -> gpytorch.kernels.Kernel:
    """Each method, and each part of REPS, calls this with the columns of its own input."""
    kernel = CauchyKernel(ard_num_dims=len(columns))
    kernel.lengthscale = 1.0
    return kernel


def main() -> None:
    torch.manual_seed(0)
    columns = gp_rl.Columns(state=range(3), action=range(3, 4))
    gp_rl.check_kernel(make_kernel, columns)

    covariance = gp_rl.episode_covariance(make_kernel(columns), torch.randn(200, 4), [20] * 10)
    print(f"3 episodes that stand for 10: {gp_rl.select(covariance, 3).indices.tolist()}")

    for method in ("posterior", "kq-return", "kq-reward"):
        trainer = gp_rl.Trainer("Pendulum-v1", method=method, kernel=make_kernel, horizon=20)
        print(f"{method} paid for {trainer.learn(2).metrics[-1]['paid_episodes']} episodes")

    agent = gp_rl.OnlineREPS("toy", kernel=make_kernel).learn(40)
    print(f"REPS earns per step {agent.metrics[-1]['mean_reward']:.2f}")


if __name__ == "__main__":
    main()
