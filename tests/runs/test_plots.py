import pytest

from gp_rl import UserError
from gp_rl.runs.plots import band, draw, group_runs
from tests.toys import homing_reward, small_trainer


def test_only_runs_that_differ_in_their_seed_alone_share_a_band(tmp_path):
    runs = [{}, {"seed": 1}, {"selector": "random"}, {"method": "full"}, {"reward": homing_reward}]
    paths = [tmp_path / str(index) for index in range(len(runs))]
    for path, settings in zip(paths, runs, strict=True):
        small_trainer(out=path, **settings).learn(2)
    panels = group_runs([*paths, paths[0]])
    sizes = [{label: len(seeds) for label, seeds in groups.items()} for groups in panels.values()]
    assert sizes == [
        {
            "posterior, ppo, selector=search": 2,
            "posterior, ppo, selector=random": 1,
            "full, ppo": 1,
        },
        {"posterior, ppo": 1},
    ]


def test_seeds_meet_on_the_range_that_all_of_them_cover():
    curves = [
        {"paid_episodes": [8, 16, 24], "return": [0, 8, 100]},
        {"paid_episodes": [8, 12, 16], "return": [1, 2, 3]},
    ]
    grid, returns = band(curves, "paid_episodes")
    assert (grid.tolist(), returns.tolist()) == ([8, 12, 16], [[0, 4, 8], [1, 2, 3]])


def test_a_users_name_is_drawn_as_text(tmp_path):
    curve = {"paid_episodes": [8, 16], "iteration": [1, 2], "return": [0, None]}
    draw({r"$\broken{$": {"label": [curve]}}, tmp_path / "plot.svg")
    assert r"$\broken{$" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("", "no finished iteration"),
        ('{"iteration": 1, "true_return": 0}', "damaged.*paid_episodes"),
        ('{"iteration": 1, "paid_episodes": 8, "true_return": "n/a"}', "damaged.*n/a"),
    ],
)
def test_a_log_that_cannot_be_drawn_is_named(log, message, tmp_path):
    small_trainer(out=tmp_path).learn(1)
    (tmp_path / "metrics.jsonl").write_text(log)
    with pytest.raises(UserError, match=message):
        group_runs([tmp_path])
