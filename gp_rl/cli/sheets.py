"""`gp-rl ask` and `gp-rl tell`. They import no torch."""

from contextlib import closing
from pathlib import Path

from gp_rl.cli.printing import print_text
from gp_rl.pg.requests import open_ledger, terms_of, write_requests, write_sheet
from gp_rl.pg.status import STEPPED
from gp_rl.rewards.database import OPEN
from gp_rl.rewards.sheet import Scores, tell_sheet
from gp_rl.rewards.tables import csv_text
from gp_rl.runs.folder import RunFolder


def ask(run: Path, video: bool, out: Path | None) -> None:
    rows = write_requests(folder := RunFolder(run), video)
    if out:
        write_sheet(folder, rows, out)
    print_text(f"{len(rows) - 1} open. Sheet: {out}\n" if out else csv_text(rows))


def tell(run: Path, sheet: Path, correct: bool, rater: str | None) -> None:
    with closing(open_ledger(folder := RunFolder(run))) as ledger:
        news = tell_sheet(ledger, sheet, terms_of(folder, ledger), correct, rater)
        waiting = len(ledger.ids(OPEN))
    goes_on = (
        " The rig takes them in." if folder.config().get(STEPPED) else " `gp-rl resume` goes on."
    )
    print(f"{len(news)} recorded, {waiting} still open." + goes_on * (not waiting))
    print_spans(news)


def print_spans(news: list[Scores]) -> None:
    for name in dict.fromkeys(name for scores in news for name in scores):
        told = [scores[name] for scores in news if name in scores]
        values = [value for value in told if value is not None]
        parts = [f"lowest {min(values):.12g}, highest {max(values):.12g}"] if values else []
        parts += [f"{told.count(None)} failed"] * (None in told)
        print_text(f"  {name or 'score'}: {', '.join(parts)}\n")
