import pytest
import torch

from gp_rl.quadrature.variance import reduce_variance


@pytest.mark.parametrize("seed", range(5))
def test_each_pick_is_the_best_by_dense_conditioning(seed):
    torch.manual_seed(seed)
    targets, candidates, noise = (
        part.double() for part in (torch.randn(6, 9), torch.randn(10, 9), torch.rand(10))
    )

    def variance_left(rows):
        seen = candidates[rows]
        precision = torch.eye(9) + seen.mT @ (seen / noise[rows, None])
        return (targets @ precision.inverse() @ targets.mT).trace()

    picks = reduce_variance(targets, candidates, noise, 5)
    for count in range(5):
        others = set(range(10)) - set(picks[:count])
        assert picks[count] == min(others, key=lambda row: variance_left([*picks[:count], row]))


def test_a_copy_of_a_pick_is_passed_over_and_a_first_pick_is_allowed_for():
    root, noise = torch.tensor([[3.0, 0], [3, 0], [0, 1]]), torch.full((3,), 1e-3)
    assert reduce_variance(root, root, noise, 2) == [0, 2]
    assert reduce_variance(root, root, noise, 3, first=1) == [1, 2, 0]
