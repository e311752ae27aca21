"""Choose episodes for the error of the policy gradient, not that of the return.

    python models/gradient_aware.py

The gradient is Σ_t r_t c_t, where c_t = Σ_{u ≤ t} ∇ log π(a_u | s_u) is a vector. With those
vectors as step weights, a rule's worst-case error is the gradient's. In a trainer, all this is
`gradient_aware=True`.
"""

import gpytorch
import torch
from torch import Tensor

import gp_rl

EPISODES, STEPS, PAID, BATCHES = 64, 6, 8, 60
GAIN, NOISE = -0.3, 0.5


def roll_out() -> tuple[Tensor, Tensor]:
    """Steps (s, a) and ∇ log π, each (N, T, 2), of the policy a = GAIN s + bias + noise."""
    state, steps, scores = torch.randn(EPISODES).double(), [], []
    for _ in range(STEPS):
        noise = torch.randn_like(state)
        action = GAIN * state + NOISE * noise
        steps.append(torch.stack([state, action], 1))
        scores.append(torch.stack([noise * state, noise], 1) / NOISE)
        state = state + action
    return torch.stack(steps, 1), torch.stack(scores, 1)


def main() -> None:
    torch.manual_seed(0)
    kernel = gpytorch.kernels.RBFKernel().double()
    kernel.lengthscale = 1.5
    errors = dict.fromkeys(["random", "scalar", "gradient-aware"], 0.0)
    for seed in range(BATCHES):
        steps, scores = roll_out()
        rewards, weights = torch.cos(steps[..., 0] + steps[..., 1] - 1), scores.cumsum(1)
        gradients = (rewards[..., None] * weights).sum(1)  # each episode's; the rules never see it

        packed = steps.flatten(0, 1), [STEPS] * EPISODES
        times = torch.arange(1.0, STEPS + 1).repeat(EPISODES)
        scalar = gp_rl.episode_covariance(kernel, *packed, times)
        aware = gp_rl.episode_covariance(kernel, *packed, weights.flatten(0, 1), inner_product=True)
        rules = {
            "random": gp_rl.select(scalar, PAID, "random", seed),
            "scalar": gp_rl.select(scalar, PAID),
            "gradient-aware": gp_rl.select(aware, PAID),
        }
        for name, rule in rules.items():
            miss = rule.weights @ gradients[rule.indices] - gradients.mean(0)
            errors[name] += miss.square().sum().item() / BATCHES

    for name, error in errors.items():
        print(f"{name}: squared error of the gradient {error:.2f}")
    print(f"as a share of the scalar kernel's {errors['gradient-aware'] / errors['scalar']:.2f}")


if __name__ == "__main__":
    main()
