import numpy as np
import pytest
import torch

from gp_rl.pg.agent.advantages import advantages_and_targets, loss_weights, reward_weights
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.config import Learning


def make_batch(values, final_values, lengths, terminated):
    """Each state is its own value."""
    states, finals = (torch.tensor(v, dtype=torch.float64)[:, None] for v in (values, final_values))
    return Batch(states, finals, states, states, torch.tensor(lengths), torch.tensor(terminated))


def critic(states):
    return states[:, 0].clone()


def test_truncation_bootstraps_and_termination_does_not():
    batch = make_batch([3, 3], [10, 10], [1, 1], [False, True])
    _, targets = advantages_and_targets(batch, torch.ones(2), critic, Learning(gamma=0.9))
    assert targets.tolist() == pytest.approx([10, 1])


@pytest.mark.parametrize("seed", range(10))
def test_advantages_match_the_recursion(seed):
    rng = np.random.default_rng(seed)
    lengths, terminated = rng.integers(1, 35, 5), rng.random(5) < 0.5
    values, rewards, finals = *rng.normal(size=(2, lengths.sum())), rng.normal(size=5)
    config = Learning(gamma=rng.choice([0, 0.9, 1]), gae_lambda=rng.choice([0, 0.8, 1]))
    expected = np.zeros_like(values)
    for stop, length, final, ended in zip(
        lengths.cumsum(), lengths, finals, terminated, strict=True
    ):
        following, advantage = 0 if ended else final, 0
        for t in reversed(range(stop - length, stop)):
            error = rewards[t] + config.gamma * following - values[t]
            expected[t] = advantage = error + config.gamma * config.gae_lambda * advantage
            following = values[t]
    batch = make_batch(values, finals, lengths, terminated)
    actual, _ = advantages_and_targets(batch, torch.as_tensor(rewards), critic, config)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


BATCH = make_batch([0] * 9, [0] * 3, [5, 1, 3], [True, False, False])


def test_the_papers_step_weights():
    config = Learning(gamma=0.9, gae_lambda=1, discount_loss=True)
    times = np.array([0, 1, 2, 3, 4, 0, 0, 1, 2])
    np.testing.assert_allclose(loss_weights(BATCH, config), 0.9**times)
    np.testing.assert_allclose(reward_weights(BATCH, config), (1 + times) * 0.9**times)


@pytest.mark.parametrize("discount_loss", [False, True])
def test_reward_weights_are_each_rewards_share_of_the_summed_advantage(discount_loss):
    config = Learning(gamma=0.9, gae_lambda=0.7, discount_loss=discount_loss)
    shares = [
        loss_weights(BATCH, config) @ advantages_and_targets(BATCH, reward, critic, config)[0]
        for reward in torch.eye(9)
    ]
    torch.testing.assert_close(reward_weights(BATCH, config), torch.stack(shares))
