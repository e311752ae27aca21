"""Terms and likelihoods that users bring."""

import numpy as np
import pytest
import torch
from gpytorch.likelihoods import BernoulliLikelihood, GaussianLikelihood
from scipy import optimize, special
from torch.distributions import Bernoulli, Normal, Poisson

from gp_rl import EpisodeGP, RewardModel, Term, Trainer, UserError, assess
from gp_rl.gp.averaging import average
from tests.gp.walks import COLUMNS, after, chain_of, walks
from tests.toys import Counted, Homing, Slider, parameters, position, slider_trainer, small_trainer


class Late(Term):
    """The states, weighted by the time."""

    def features(self, steps):
        return steps.add_up(steps.next_states * steps.times[:, None])


class SharedLate(Late):
    def credit(self, steps, weights):
        return steps.next_states * steps.times[:, None] @ weights


def late(episode):
    return (after(episode)[:, 1] * torch.arange(len(episode))).sum().item()


def logistic(latent):
    return Bernoulli(logits=latent)


def passes(episode):
    return position(episode) > 1


@pytest.mark.parametrize("term", [Late, SharedLate])
@torch.no_grad()
def test_a_term_explains_what_the_others_cannot_and_its_credit_adds_up(term, device):
    paid, new = walks(25, device=device), walks(50, seed=1, device=device)
    truth, errors = np.array(list(map(late, new))), []
    for terms in ([], [term()]):
        chain = chain_of(paid, terms=terms)
        chain.learn(paid, [np.array(late(episode)) for episode in paid], paid, 0)
        forecast = chain.forecast(new)
        errors.append(np.std(forecast.in_user_unit(forecast.mean) - truth))
    assert errors[1] < 0.02 * truth.std() < errors[0] / 3
    assert chain.term_shares()[term().name] > 0.99
    rewards = forecast.step_rewards()
    assert (forecast.totals(rewards) - forecast.mean).std() < 0.02
    along_the_way = forecast.unit.scale * rewards[1 : len(new[0]) - 1].abs().max()
    assert (along_the_way > 0.5) == (term is SharedLate)


def test_a_term_sees_the_observations_in_their_own_unit():
    seen = []

    class Spy(Term):
        def features(self, steps):
            seen.append(torch.cat([steps.states, steps.actions, steps.next_states], 1)[:2])
            return steps.add_up(steps.actions)

    trainer = small_trainer(lambda: Homing(offset=1e6), terms=[Spy()]).learn(1)
    first = trainer.last_episodes[0]
    expected = np.hstack([first.observations[:2], first.actions[:2], first.observations[1:3]])
    np.testing.assert_allclose(seen[0], expected, rtol=0, atol=1e-6)


def term_with(**methods):
    return type("Own", (Late,), methods)()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": [lambda steps: 0]}, "subclass of gp_rl.Term"),
        ({"terms": [Term]}, "cannot make the term.*abstract"),
        ({"terms": [Late(), Late()]}, "two terms have one name"),
        (
            {"terms": [term_with(features=lambda _, s: s.lengths)]},
            r"features \(12,\), not \(12, m\)",
        ),
        ({"terms": [term_with(features=lambda _, s: s.states)]}, r"features \(120, 1\), not"),
        ({"terms": [term_with(features=lambda _, s: s.add_up(s.actions / 0))]}, "NaN or infinity"),
        ({"terms": [term_with(features=lambda _, s: s.speed)]}, "'own' failed: AttributeError"),
        ({"terms": [term_with(credit=lambda _, s, w: w)]}, r"credit \(1, 1\), not"),
        ({"terms": [Late()], "method": "full"}, "only 'posterior' takes terms"),
        ({"likelihood": lambda latent: latent}, "must give a distribution"),
        ({"likelihood": lambda latent: Normal(-latent, 1)}, "mean must rise"),
        ({"likelihood": logistic, "combine": {"a": 1}}, "omit combine"),
    ],
)
def test_a_faulty_part_is_named_before_the_first_payment(options, message):
    scorer = Counted(position)
    with pytest.raises(UserError, match=message):
        slider_trainer(scorer, **options).learn(1)
    assert not scorer.calls


@pytest.mark.parametrize(
    ("density", "draw", "mean", "curvature"),
    [
        (logistic, lambda rng, f: rng.random() < special.expit(f), special.expit, None),
        (lambda f: Poisson(f.exp()), lambda rng, f: rng.poisson(np.exp(f + 5)), np.exp, np.exp),
    ],
    ids=["pass or fail", "counts"],
)
@torch.no_grad()
def test_the_posterior_is_laplaces_as_scipy_finds_it(density, draw, mean, curvature):
    episodes, rng = walks(30), np.random.default_rng(0)
    scores = np.array([draw(rng, after(episode)[-1, 0].item()) for episode in episodes], float)
    model = EpisodeGP(episodes, COLUMNS, rank=8, likelihood=density)
    model.observe(episodes, scores)
    found, (centre, scale, _) = model.eval()(episodes), model.likelihood.unit
    root = (scale * model.features * model.variances(model.design.groups).sqrt()).numpy()
    gram = root @ root.T
    mode = optimize.fsolve(
        lambda f: f - centre - gram @ (scores - mean(f)), found.mean.numpy() + 0.01
    )
    weights = curvature(mode) if curvature else mean(mode) * (1 - mean(mode))
    covariance = gram - gram @ np.linalg.solve(gram + np.diag(1 / weights), gram)
    np.testing.assert_allclose(found.mean, mode, atol=1e-4)
    np.testing.assert_allclose(found.covariance_matrix, covariance, atol=1e-3 * covariance.max())
    with pytest.raises(UserError, match="assess needs the default"):
        assess(model, episodes, scores)


@pytest.mark.parametrize("offset", [0, 1e6])
@torch.no_grad()
def test_a_likelihoods_own_parameter_is_learnt_at_any_level_of_the_scores(offset):
    episodes, rng = walks(80), np.random.default_rng(0)
    truth = np.array([offset + 10 * after(episode)[:, 0].sum().item() for episode in episodes])
    model = EpisodeGP(episodes, COLUMNS, rank=8, likelihood=GaussianLikelihood())
    model.observe(episodes, truth + rng.normal(0, 2, 80))
    average(model, 300)
    assert 2 < model.likelihood.density.noise.item() < 7
    assert np.abs(model.eval()(episodes).mean.numpy() - truth).mean() < 1


@pytest.mark.brief_fits
@pytest.mark.parametrize("likelihood", [logistic, BernoulliLikelihood])
def test_a_policy_learns_from_pass_or_fail_and_its_figures_are_chances(likelihood):
    trainer = slider_trainer(passes, likelihood=likelihood, episodes=24, policy_rate=1e-2, rank=16)
    before = trainer.evaluate(200, passes, deterministic=False).mean()
    rate = trainer.learn(10).evaluate(200, passes, deterministic=False, best=True).mean()
    assert before < 0.3 < 0.7 < rate
    assert trainer.best.estimate == pytest.approx(rate, abs=0.15)
    found = trainer.reward_model.predict(trainer.last_episodes)
    assert (found.mean > 0).all() and (found.mean < 1).all()
    assert set(np.round([*found.low, *found.high], 6)) <= {0, 1}


def test_a_score_that_the_likelihood_rules_out_is_named_and_can_be_corrected():
    trainer = slider_trainer("external", likelihood=logistic)
    *others, last = trainer.ask()
    for episode in others:
        trainer.tell(episode.id, True)
    trainer.tell(last.id, 2)
    with pytest.raises(UserError, match=f"{last.id} has the score 2, which the likelihood rules"):
        trainer.learn(1)
    trainer.tell(last.id, False, correct=True)
    assert trainer.learn(1).metrics[0]["paid_return"] == 0.75


@pytest.mark.brief_fits
def test_a_run_with_own_parts_by_name_resumes_as_if_unbroken(tmp_path):
    parts = {
        "terms": f"{__name__}:SharedLate",
        "likelihood": "gpytorch.likelihoods:GaussianLikelihood",
    }
    settings = {"planned_iterations": 4, "rank": 8, **parts}
    slider_trainer(position, out=tmp_path, **settings).learn(2)
    resumed = Trainer.load(tmp_path, Slider, position).resume()
    assert torch.equal(
        parameters(resumed), parameters(slider_trainer(position, **settings).learn(4))
    )


@pytest.mark.brief_fits
def test_a_stored_run_takes_a_new_term_and_then_asks_for_it(tmp_path):
    log = list(slider_trainer(position, out=tmp_path).learn(2).metrics)
    trainer = Trainer.load(tmp_path, Slider, position, terms=[Late()]).learn(1)
    assert trainer.metrics[:2] == log
    assert "late" in trainer.metrics[2]["parts"]
    assert len(trainer.reward_model.taken) == 12
    with pytest.raises(UserError, match=r"used the terms .*Late; pass it"):
        RewardModel.load(tmp_path)
