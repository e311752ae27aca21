import numpy as np
import pytest

from gp_rl import UserError
from gp_rl.runs.folder import RunFolder
from gp_rl.runs.score_plots import non_dominated, scores_figure
from tests.toys import position, slider_trainer


def test_the_front_has_the_points_that_no_other_dominates():
    points = np.random.default_rng(0).integers(0, 30, (60, 2))
    front = {tuple(p) for p in points if not any((q >= p).all() and (q > p).any() for q in points)}
    assert sorted(map(tuple, points[non_dominated(points)])) == sorted(front)


def test_the_panels_show_what_was_paid(tmp_path):
    paid = []

    def parts(episode):
        paid.append((position(episode), np.abs(episode.actions).sum()))
        return dict(zip(("reach", "effort"), paid[-1], strict=True))

    goal = {"combine": {"reach": 2, "effort": -0.1}, "limits": {"reach": (None, 0.5)}}
    log = slider_trainer(parts, out=tmp_path, selector="variance", **goal).learn(2).metrics
    reach, effort = np.array(paid, float).T
    best, trade_off, *components = scores_figure(RunFolder(tmp_path), ["reach", "effort"]).axes
    totals = np.where(reach <= 0.5, 2 * reach - 0.1 * effort, np.nan)
    assert 0 < np.isnan(totals).sum() < 8
    np.testing.assert_allclose(best.lines[0].get_ydata(), np.fmax.accumulate(totals), 1e-6)
    assert best.lines[0].get_xdata().tolist() == list(range(1, 9))
    band = set(best.collections[-1].get_paths()[0].vertices[:, 1])
    assert band == {row[key] for row in log for key in ("best_low", "best_high")}
    front = [(r, e) for r, e in paid if not ((reach > r) & (effort < e)).any()]
    np.testing.assert_allclose(sorted(trade_off.lines[0].get_xydata().tolist()), sorted(front))
    for axes, values in zip(components, (effort, reach), strict=True):
        drawn = sorted(tuple(p) for dots in axes.collections for p in dots.get_offsets())
        np.testing.assert_allclose(drawn, list(enumerate(values, 1)))
    with pytest.raises(UserError, match="the nearest is 'effort'"):
        scores_figure(RunFolder(tmp_path), ["reach", "efort"])
