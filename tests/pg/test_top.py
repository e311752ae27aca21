"""The best distinct designs."""

import numpy as np
import pytest

from gp_rl import UserError
from tests.pg.test_adding import strands
from tests.toys import count_of_g, parameters, small_trainer, strand_trainer

pytestmark = pytest.mark.filterwarnings("ignore::gp_rl.errors.Caution")


def test_under_noise_the_model_ranks_and_not_the_luckiest_measurement():
    trainer, rng = strand_trainer(), np.random.default_rng(0)
    for text in strands(50):
        trainer.add(text, text.count("G") + rng.normal(0, 0.7))
    for text, score in ("GGGGGA", 4.5), ("GGGGGA", 5.1), ("ACUACU", 6.0):
        trainer.add(text, score)
    designs = trainer.top(100)
    texts = [design.episode.text for design in designs]
    assert sorted(texts) == sorted({*strands(50), "GGGGGA", "ACUACU"})
    assert texts[0].count("G") == max(text.count("G") for text in texts)
    twice = designs[texts.index("GGGGGA")]
    assert (twice.score, twice.measurements) == (4.8, 2)
    assert texts.index("ACUACU") > 10
    assert (np.diff([design.predicted for design in designs]) <= 1e-6).all()
    fresh = [count_of_g(d.episode) + rng.normal(0, 0.7, 20) for d in designs]
    held = np.mean([(d.low < x) & (x < d.high) for d, x in zip(designs, fresh, strict=True)])
    assert 0.8 < held < 0.99


@pytest.mark.brief_fits
def test_proposals_are_new_allowed_and_good_and_looking_changes_nothing():
    plan = {"forbidden": ["GGG"], "paid": 12, "planned_iterations": 3, "selector": "variance"}
    trainer, twin = (strand_trainer(count_of_g, **plan) for _ in range(2))
    proposed = trainer.learn(2).top(5, paid=False)
    texts = {design.episode.text for design in proposed}
    paid = {trainer.ledger.episode(name).text for name in trainer.ledger.requested()}
    assert len(texts - paid) == 5 and not any("GGG" in text for text in texts)
    assert all(d.score is None and d.low < d.predicted < d.high for d in proposed)
    assert np.mean([text.count("G") for text in texts]) > 3  # at most 4, and 1.4 by chance
    assert parameters(trainer.learn(1)).equal(parameters(twin.learn(3)))


@pytest.mark.brief_fits
def test_a_design_that_breaks_a_limit_ranks_below_those_that_keep_it():
    trainer = strand_trainer(combine={"g": 1}, limits={"cost": (None, 2.5)})
    for text in strands(30):
        trainer.add(text, {"g": text.count("G"), "cost": text.count("G")})
    assert max(text.count("G") for text in strands(30)) > 2
    best = trainer.top(1)[0]
    assert (best.score, best.components) == (2, {"g": 2, "cost": 2})
    assert best.within_limits > 0.9


def test_what_cannot_be_ranked_says_why():
    for trainer, count, message in [
        (strand_trainer(), 3, "no episode has a score"),
        (strand_trainer(), 0, "count must be a whole number"),
        (small_trainer(method="full"), 3, "only 'posterior'"),
    ]:
        with pytest.raises(UserError, match=message):
            trainer.top(count)
