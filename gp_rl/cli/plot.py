"""The command that draws runs."""

from pathlib import Path

from gp_rl.errors import UserError
from gp_rl.runs.folder import RunFolder
from gp_rl.runs.plots import draw, draw_trust, group_runs, standing_log
from gp_rl.runs.score_plots import draw_scores

PLOT = "plot.png"


def plot(
    runs: list[Path], out: Path | None, trade_off: str | None = None, scores: bool = True
) -> None:
    if trade_off is not None and len(runs) > 1:
        raise UserError("--trade-off is for one run")
    out = out or (runs[0] / PLOT if len(runs) == 1 else Path(PLOT))
    draw(group_runs(runs), out)
    print(f"Plot: {out}")
    trust = out.with_stem(f"{out.stem}-predictions")
    if len(runs) == 1 and (metrics := standing_log(RunFolder(runs[0]))):
        draw_trust(metrics, trust)
        print(f"Predicted against paid: {trust}")
    elif out == runs[0] / PLOT:
        trust.unlink(missing_ok=True)  # it would be of an earlier goal
    pair = None if trade_off is None else [name.strip() for name in trade_off.split(",")]
    paid = out.with_stem(f"{out.stem}-scores")
    if scores and len(runs) == 1 and draw_scores(RunFolder(runs[0]), paid, pair):
        print(f"Paid scores: {paid}")
