"""The kernel on whole episodes, against its definition, and as a term of the episode GP."""

import gpytorch
import numpy as np
import pytest
import torch
from gpytorch.kernels import MaternKernel

from gp_rl import DeepKernel, EpisodeGP, EpisodeKernel, UserError
from gp_rl.reward_model.online import OnlineRewards
from tests.gp.walks import COLUMNS, after, chain_of, walks
from tests.toys import Cauchy


def shaken(kernel):
    with torch.no_grad():
        for name, value in kernel.named_parameters():
            value += 0.2 * torch.randn_like(value) * ("kernel." not in name)
    return kernel


def definition(kernel, inner):
    """From the embeddings' inner products (N, N), for the reference episodes."""
    centring = torch.eye(len(inner)).to(inner) - 1 / len(inner)
    inner = centring @ inner @ centring
    inner = inner / inner.diagonal().mean()
    squares = inner.diagonal()[:, None] + inner.diagonal() - 2 * inner
    linear, curved, length = kernel.weights
    return linear * inner + curved * (-squares / (2 * length**2)).exp()


def standardised(episodes):
    spread, mean = torch.std_mean(torch.cat(episodes).double(), 0, correction=0)
    return [((e - mean) / spread, (torch.arange(len(e)).to(mean) + 0.5) / len(e)) for e in episodes]


@pytest.mark.parametrize("steps", [None, MaternKernel, Cauchy, lambda: DeepKernel(5)])
@torch.no_grad()
def test_occupancy_is_the_double_sum_over_steps(steps, device):
    episodes = walks(6, longest=9, device=device)
    kernel = shaken(EpisodeKernel(episodes, kernel=steps and steps()))
    kernel.suit(episodes)
    own = kernel.embedding
    scales = (own.log_scales + own.log_scale).exp() * 1.5 / 6**0.5

    def inner(left, right):
        (x, s), (y, t) = left, right
        if steps:
            stretch = scales[:-1] * 6**0.5 / 1.5
            values = own.kernel.kernel(x * stretch, y * stretch).to_dense()
        else:
            values = (-torch.cdist(x * scales[:-1], y * scales[:-1]).square() / 2).exp()
        times = (-6 * (scales[-1] * (s[:, None] - t)).square()).exp()
        return (1 + x @ own.tilt) @ (values * times) @ (1 + y @ own.tilt)

    pairs = standardised(episodes)
    expected = definition(
        kernel, torch.stack([torch.stack([inner(a, b) for b in pairs]) for a in pairs])
    )
    torch.testing.assert_close(
        kernel(kernel.pack(episodes)).to_dense(), expected, atol=2e-3, rtol=0
    )


@torch.no_grad()
def test_without_its_decay_the_trace_is_bayesian_optimisations_kernel_on_the_sequence():
    episodes = walks(8, shortest=7, longest=7)
    kernel = EpisodeKernel(episodes, "trace")
    kernel.embedding.decay -= 0.35
    flat = torch.stack([points.flatten() for points, _ in standardised(episodes)])
    found = kernel(kernel.pack(episodes)).to_dense()
    torch.testing.assert_close(found, definition(kernel, flat @ flat.mT), atol=1e-5, rtol=0)


@pytest.mark.parametrize("embedding", ["occupancy", "trace"])
def test_it_is_a_gpytorch_kernel_on_episodes_of_any_length(embedding):
    episodes = walks(12)
    kernel = shaken(EpisodeKernel(episodes[:6], embedding, rank=32))
    rows = kernel.pack(episodes, 25)
    gram = kernel(rows).to_dense()
    torch.testing.assert_close(
        kernel(rows[:3], kernel.pack(episodes[5:], 25)).to_dense(), gram[:3, 5:]
    )
    torch.testing.assert_close(kernel(rows, diag=True), gram.diagonal())
    torch.testing.assert_close(kernel(rows.view(2, 6, -1)).to_dense()[1], gram[6:, 6:])
    assert torch.linalg.eigvalsh(gram).min() > 0
    trained = [value for value in kernel.parameters() if value.requires_grad]
    assert all(part.abs().sum() > 0 for part in torch.autograd.grad(gram.square().sum(), trained))
    with pytest.raises(UserError, match="must come from `pack`"):
        kernel(torch.randn(3, rows.shape[1]).double()).to_dense()
    with pytest.raises(UserError, match="the rows only 3"):
        kernel.pack(episodes, 3)
    assert isinstance(kernel, gpytorch.kernels.Kernel)


@torch.no_grad()
def test_the_terms_features_give_the_kernel_and_its_credit_adds_up(device):
    paid, new = walks(30, device=device), walks(40, seed=1, device=device)
    model = EpisodeGP(paid, COLUMNS, rank=32, level_two=True)
    model.observe(paid, [after(episode).sum() for episode in paid])
    model.rebase(new)
    features = model.design._unscaled(paid + new).split(model.design.sizes, 1)
    for term, own in zip(model.design.terms[4:], features[4:], strict=False):
        gram = term.kernel(term.kernel.pack(paid + new)).to_dense()
        torch.testing.assert_close((own @ own.mT)[:30], gram[:30], atol=1e-4, rtol=0)
        assert ((own @ own.mT - gram).diagonal() / gram.diagonal()).abs().mean() < 0.1
        weights, steps = torch.randn(own.shape[1], 2).to(own), model.design.packed(new)
        gaps = steps.add_up(term.credit(steps, weights)) - own[30:] @ weights
        assert gaps.std(0).max() < 1e-5


def field(episode):
    """A squared error on what all steps leave together."""
    spots = torch.linspace(-2, 2, 5).double()
    return -((-(after(episode)[:, :1] - spots).square()).exp().sum(0) - 3).square().sum().item()


@pytest.mark.parametrize(
    ("score", "wins"),
    [
        (field, True),
        (lambda e: (e[:5, 2].sum() - e[5:, 2].sum()).square().item(), True),
        (lambda e: after(e)[:, 0].sin().sum().item(), False),
    ],
    ids=["field", "order", "sum"],
)
@torch.no_grad()
def test_the_scores_decide_between_level_two_and_the_other_terms(score, wins):
    paid, new = (walks(count, seed, 10, 10) for count, seed in ((100, 0), (200, 1)))
    truth, errors = np.array(list(map(score, new))), []
    for level_two in (False, True):
        chain = chain_of(paid, rank=64, level_two=level_two)
        chain.learn(paid, [np.array(score(episode)) for episode in paid], new[:20], 0)
        for seed in range(1, 4):
            chain.learn([], [], new[:20], seed, refit=True)
        forecast = chain.forecast(new)
        errors.append(np.std(forecast.in_user_unit(forecast.mean) - truth) / truth.std())
    assert errors[1] < (0.7 * errors[0] if wins else 0.02)


@pytest.mark.parametrize(
    "rewards",
    [lambda e: after(e)[:, 0].sin(), lambda e: e[:, 2] * torch.linspace(-1, 1, len(e))],
    ids=["a plain sum", "a sum that depends on the time"],
)
@torch.no_grad()
def test_where_level_two_explains_a_sum_each_step_still_earns_its_own(rewards):
    paid, new = (walks(count, seed, 10, 10) for count, seed in ((100, 0), (10, 1)))
    chain = chain_of(paid, rank=64, level_two=True)
    chain.learn(paid, [rewards(episode).sum().numpy() for episode in paid], new, 0)
    shares, online = chain.term_shares(), OnlineRewards(chain)
    assert shares["occupancy"] + shares["trace"] > 0.9
    found = np.array([online(episode.numpy(), np.arange(10)) for episode in new])
    truth = np.array(list(map(rewards, new)))
    assert np.std(found - truth) < 0.15 * truth.std()
