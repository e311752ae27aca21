"""A reward with three components, one of them seldom measured: together against apart.

    python models/multi_output.py

Wear rises with speed and with effort. The coregionalised GP finds that, and so predicts wear
from few measurements of it. A GP for wear alone needs several times as many.
"""

import torch
from torch import Tensor

import gp_rl

PAID, WITH_WEAR = 60, 8


def make_episodes(count: int) -> list[Tensor]:
    return list(torch.randn(count, 1, 2) + 0.2 * torch.randn(count, 8, 2).cumsum(1))


def components(episode: Tensor) -> dict[str, Tensor]:
    speed = torch.sin(2 * episode[:, 0]).sum()
    effort = torch.cos(episode[:, 0] + 2 * episode[:, 1]).sum()
    clean = {"speed": speed, "effort": 100 * effort, "wear": 0.01 * (speed + 0.5 * effort)}
    spreads = {"speed": 0.2, "effort": 20.0, "wear": 0.002}
    return {name: value + spreads[name] * torch.randn(()) for name, value in clean.items()}


def wear_errors(seed: int, counts: tuple[int, ...]) -> list[float]:
    """The held-out error of the joint GP, and then of GPs for wear alone with these `counts`."""
    torch.manual_seed(seed)
    paid, unseen = make_episodes(PAID), make_episodes(200)
    results, wear = list(map(components, paid)), [components(e)["wear"] for e in unseen]
    partial = [r if i < WITH_WEAR else r | {"wear": None} for i, r in enumerate(results)]
    together = gp_rl.RewardGP(paid, partial)
    gp_rl.fit(together)
    errors = [gp_rl.assess(together, unseen, {"wear": wear}).error]
    for count in counts:
        apart = gp_rl.RewardGP(paid[:count], [result["wear"] for result in results[:count]])
        gp_rl.fit(apart)
        errors.append(gp_rl.assess(apart, unseen, wear).error)
    return errors


def main() -> None:
    counts = (WITH_WEAR, 4 * WITH_WEAR)
    together, *apart = wear_errors(0, counts)
    for count, error in zip(counts, apart, strict=True):
        print(f"error of wear alone, measured {count} times: {error:.4f}")
    print(f"error of the components together, with wear measured {WITH_WEAR} times: {together:.4f}")
    print(f"as a share of the last one alone {together / apart[-1]:.2f}")


if __name__ == "__main__":
    main()
