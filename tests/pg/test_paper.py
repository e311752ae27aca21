from unittest.mock import Mock

import numpy as np
import pytest
import torch

from gp_rl import Rule
from gp_rl.pg.agent.losses import ALGORITHMS, policy_loss
from gp_rl.pg.methods.base import Paid
from gp_rl.pg.methods.pacing import Allowance
from gp_rl.rewards.reading import Scored
from tests.toys import Cauchy, homing_reward, small_trainer

QUADRATURE = ["kq-return", "kq-reward"]
pytestmark = pytest.mark.filterwarnings("error")


def proposed(method, **settings):
    """A trainer with a fresh batch, whose critic and mean network are no longer zero."""
    trainer = small_trainer(method=method, **settings).learn(2)
    trainer.ask()
    proposal = trainer._loop.open.proposal
    return (
        trainer,
        trainer._loop.open.batch,
        [torch.tensor(homing_reward(e)) for e in proposal.episodes],
    )


def payments(batch, rule, rewards):
    results = (rewards[index].numpy() for index in rule.indices.tolist())
    return Paid(batch, rule, [Scored("", 0, result, result) for result in results])


@torch.no_grad()
def objective_of(estimator, batch, rule, rewards, critic):
    return estimator.objective(batch, payments(batch, rule, rewards), critic)


def loss_of(trainer, objective):
    loss = policy_loss(trainer.policy, objective, ALGORITHMS[trainer.plan.algo], trainer.learning)
    return lambda: loss(torch.arange(len(objective.states), device=trainer.device))


def gradient(trainer, loss):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, trainer.policy.parameters())])


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("method", QUADRATURE)
def test_paying_for_all_gives_fulls_gradient(method, algo, preset, device):
    settings = {"algo": algo, "preset": preset, "device": device}
    trainer, batch, rewards = proposed(method, **settings)
    gradients = []
    for estimator in (trainer.estimator, small_trainer(method="full", **settings).estimator):
        rule = estimator.choose(batch, Allowance(len(batch)), 0)
        objective = objective_of(estimator, batch, rule, rewards, trainer.agent.critic)
        gradients.append(gradient(trainer, loss_of(trainer, objective)()))
    assert gradients[1].norm() > 0.01
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)


def returns(rewards, gamma):
    rewards = rewards.double()
    return torch.stack(
        [
            rewards[t:] @ gamma ** torch.arange(len(rewards) - t).double()
            for t in range(len(rewards))
        ]
    )


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("method", QUADRATURE)
def test_the_four_losses_of_appendix_b1(method, algo):
    """Written out episode by episode, with uneven weights and the clipping at work."""
    gamma = 0.9
    trainer, batch, rewards = proposed(method, algo=algo, preset="paper", gamma=gamma, entropy=0)
    policy, critic, count = trainer.policy, trainer.agent.critic, len(batch)
    rule = Rule(torch.tensor([1, 4, 9]), torch.tensor([0.5, 0.125, 0.375]).double(), 0.0)
    rows = torch.arange(len(batch.states)).split(batch.lengths.tolist())
    paid = list(zip(rule.indices.tolist(), rule.weights, strict=True))

    def advantage(i, step_rewards):
        last = (
            0 * critic(batch.final_states)[:1]
            if batch.terminated[i]
            else critic(batch.final_states[i : i + 1])
        )
        return returns(torch.cat([step_rewards, last]), gamma)[:-1] - critic(batch.states[rows[i]])

    def log_probs():
        spread = policy.distribution.log_std.exp()
        normal = torch.distributions.Normal(policy.network(batch.states).tanh(), spread)
        return normal.log_prob(batch.samples).sum(1)

    with torch.no_grad():
        old = log_probs()
        if method == "kq-return":
            first, second = [(i, w, advantage(i, rewards[i])) for i, w in paid], []
        else:
            fake = [trainer.estimator.mean(batch.points[steps]) for steps in rows]
            first = [(i, 1 / count, advantage(i, fake[i])) for i in range(count)]
            second = [(i, w, returns(rewards[i] - fake[i], gamma)) for i, w in paid]
        mean = sum(w * a.sum() for _, w, a in first + second) / sum(w * len(a) for _, w, a in first)
        terms = [(i, w, a - mean) for i, w, a in first] + second

    actual = loss_of(trainer, objective_of(trainer.estimator, batch, rule, rewards, critic))
    with torch.no_grad():
        policy.network[-1].bias += 0.1
    ratio, expected = (log_probs() - old).exp(), 0
    assert 0.2 < ((ratio - 1).abs() > 0.2).float().mean() < 0.9
    for i, weight, a in terms:
        q = ratio[rows[i]]
        gains = (
            a * log_probs()[rows[i]] if algo == "vpg" else torch.min(q * a, q.clamp(0.8, 1.2) * a)
        )
        expected -= weight * gamma ** torch.arange(len(a)).double() @ gains

    # Standardising leaves one positive factor free.
    directions = [g / g.norm() for g in (gradient(trainer, loss) for loss in (actual(), expected))]
    torch.testing.assert_close(*directions, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("method", QUADRATURE)
def test_what_the_critic_learns_from(method):
    trainer, batch, rewards = proposed(method, gamma=0)
    rule = trainer._loop.open.proposal.rule
    objective = objective_of(trainer.estimator, batch, rule, rewards, trainer.agent.critic)
    if method == "kq-return":
        targets = torch.cat([rewards[index] for index in rule.indices])
        weights = rule.weights.repeat_interleave(batch.lengths[rule.indices])
    else:
        targets = trainer.estimator.mean(batch.points)
        weights = torch.full_like(targets, 1 / len(batch))
    torch.testing.assert_close(
        (objective.value_targets, objective.value_weights), (targets, weights)
    )


@pytest.mark.parametrize("method", QUADRATURE)
def test_the_rule_minimises_the_error_under_the_papers_episode_kernel(method):
    trainer, batch, _ = proposed(method, preset="paper")
    gp, rule, times = (
        trainer.estimator.chooser.gp,
        trainer._loop.open.proposal.rule,
        batch.times.double(),
    )
    step_weights = 0.995**times * (1 + times if method == "kq-reward" else 1)
    gram = gp.covar_module(batch.points.double()).to_dense()
    gram = gram + gp.likelihood.noise * torch.eye(len(gram))
    gaps = (
        torch.full((len(batch),), -1 / len(batch)).double().index_add(0, rule.indices, rule.weights)
    )
    gaps = gaps.repeat_interleave(batch.lengths) * step_weights
    assert rule.worst_case_error**2 == pytest.approx((gaps @ gram @ gaps).item(), rel=1e-5)


@pytest.mark.parametrize("method", QUADRATURE)
@torch.no_grad()
def test_what_the_kernel_and_the_mean_network_are_fitted_to(method):
    trainer, batch, rewards = proposed(method, preset="paper", gamma=0.5, gae_lambda=0)
    estimator, rule = trainer.estimator, trainer._loop.open.proposal.rule
    paid = payments(batch, rule, rewards)
    estimator.chooser.fit = Mock(return_value={})

    def critic(states):
        return torch.full((len(states),), 3.0).double()

    if method == "kq-reward":
        expected = paid.rewards - estimator.mean(paid.batch.points)
        estimator.mean.prepare_fit = Mock(wraps=estimator.mean.prepare_fit)
    else:
        expected = paid.rewards + 0.5 * 3 - 3
        expected[paid.batch.last_steps[paid.batch.terminated]] -= 0.5 * 3
    estimator.fit(paid, critic, np.random.default_rng(0))
    torch.testing.assert_close(estimator.chooser.fit.call_args.args[1], expected)
    if method == "kq-reward":
        weights = paid.weights * 0.5**paid.batch.times
        actual = estimator.mean.prepare_fit.call_args.args[1:]
        torch.testing.assert_close(actual, (paid.rewards, weights))


def test_the_entropy_bonus_widens_the_policy():
    trainer, batch, rewards = proposed("full", entropy=0.25)
    rule, critic = trainer._loop.open.proposal.rule, trainer.agent.critic
    objective = objective_of(trainer.estimator, batch, rule, rewards, critic)
    objective.advantages.zero_()
    (slope,) = torch.autograd.grad(
        loss_of(trainer, objective)(), trainer.policy.distribution.log_std
    )
    assert slope.tolist() == pytest.approx([-0.25, -0.25])


def test_the_kernel_and_the_mean_network_improve_on_unseen_steps():
    settings = {"method": "kq-reward", "paid": 8, "kernel_minibatch_size": 16}
    trainer, fresh = small_trainer(**settings).learn(50), small_trainer(**settings)
    trainer.ask()
    points = trainer._loop.open.batch.points
    truth = torch.tensor(
        np.hstack([homing_reward(e) for e in trainer._loop.open.proposal.episodes])
    )
    errors = truth - trainer.estimator.mean(points)
    assert errors.square().mean() < 0.06 * truth.var()
    trained, untrained = (t.estimator.chooser.gp for t in (trainer, fresh))
    untrained.likelihood.noise = trained.likelihood.noise
    assert trained.loss(points, errors / errors.std()) < untrained.loss(
        points, errors / errors.std()
    )


@pytest.mark.parametrize(("rank", "exact"), [(8, False), (0, True)])
def test_large_batches_take_the_low_rank_covariance(rank, exact, monkeypatch):
    monkeypatch.setattr("gp_rl.pg.methods.chooser.EXACT_STEPS", 50)
    kernel = Cauchy()
    trainer = small_trainer(method="kq-reward", kernel=lambda _: kernel, rank=rank, episodes=40)
    trainer.ask()
    assert (kernel.pairs > len(trainer._loop.open.batch.states) ** 2 / 2) == exact
