import numpy as np
import pytest
import torch
from gymnasium import spaces

from gp_rl.pg.agent.advantages import reward_weights
from gp_rl.pg.agent.gradients import sketched_scores
from gp_rl.pg.methods.pacing import Allowance
from tests.toys import AnySpaces, Homing, parameters, small_trainer


def proposed(env=Homing, **settings):
    trainer = small_trainer(env, reward="external", hidden=(5, 4), **settings)
    trainer.ask()
    return trainer, trainer._loop.open.batch


def exact_scores(policy, batch):
    log_probs = policy.distribution.log_prob(policy.network(batch.states), batch.samples)
    rows = [torch.autograd.grad(x, list(policy.parameters()), retain_graph=True) for x in log_probs]
    return torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])


@pytest.mark.parametrize("space", [spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3])])
def test_the_sketch_has_the_inner_products_of_the_true_scores(space, device):
    settings = {"tanh_mean": True, "device": device}
    trainer, batch = proposed(lambda: AnySpaces(spaces.Box(-1, 1, (3,)), space), **settings)
    with torch.no_grad():
        trainer.policy.network[-1].weight.normal_()  # so that every layer counts
    exact, sketch = (
        exact_scores(trainer.policy, batch),
        sketched_scores(trainer.policy, batch, 10**5, 0),
    )
    gram = exact @ exact.mT
    assert (sketch @ sketch.mT - gram).norm() < 0.03 * gram.norm()


def test_accumulated_scores_turn_rewards_into_the_gradient():
    trainer, batch = proposed(method="kq-reward", gamma=0.9, gae_lambda=1.0)
    scores, rewards = exact_scores(trainer.policy, batch).double(), torch.randn(len(batch.states))
    returns = [
        sum(0.9**k * r for k, r in enumerate(episode[t:]))
        for episode in rewards.double().split(batch.lengths.tolist())
        for t in range(len(episode))
    ]
    weights = reward_weights(batch, trainer.learning, scores)
    torch.testing.assert_close(rewards.double() @ weights, torch.stack(returns) @ scores)


@torch.no_grad()
def test_kq_rewards_worst_case_error_is_the_gradients_under_the_gp():
    trainer, batch = proposed(method="kq-reward", gradient_aware=True, sketch=4000)
    rule, gp = trainer.estimator.choose(batch, Allowance(4), 0), trainer.estimator.chooser.gp
    with torch.enable_grad():
        weights = reward_weights(batch, trainer.learning, exact_scores(trainer.policy, batch))
    gap = torch.full((12,), 1 / 12).double().index_add(0, rule.indices, -rule.weights)
    weights = batch.per_step(gap)[:, None] * weights
    rewards = gp.covar_module(batch.points.double()).add_diagonal(gp.likelihood.noise).to_dense()
    expected = (weights.mT @ rewards @ weights).trace().sqrt()
    assert rule.worst_case_error == pytest.approx(expected.item(), rel=0.05)


@pytest.mark.brief_fits
@pytest.mark.parametrize("method", ["kq-return", "kq-reward", "posterior"])
def test_the_setting_changes_whom_a_method_pays_and_it_still_learns(method, device):
    aware, scalar = (
        small_trainer(method=method, gradient_aware=flag, device=device, policy_rate=0.01).learn(12)
        for flag in (True, False)
    )
    assert aware.ledger.ids("done") != scalar.ledger.ids("done")
    assert parameters(aware).isfinite().all()
    returns = [row["true_return"] for row in aware.metrics]
    assert np.mean(returns[-3:]) > np.mean(returns[:3]) / 2
