"""`gp-rl top` and `gp-rl add`."""

from contextlib import closing
from pathlib import Path
from typing import Any

from gp_rl.cli.printing import plural, print_text, printable
from gp_rl.cli.sheets import print_spans
from gp_rl.envs.text import numbers_as_text
from gp_rl.errors import UserError, whole_number
from gp_rl.pg.requests import write_episode
from gp_rl.pg.top import Design
from gp_rl.pg.trainer import Trainer
from gp_rl.rewards.episode_files import to_bytes
from gp_rl.rewards.sheet_rows import DESIGN
from gp_rl.rewards.tables import Cell, table_bytes
from gp_rl.runs.files import write_output
from gp_rl.runs.folder import RunFolder

WIDEST = 60  # characters of an episode's actions, where it has no text


def _opened(run: Path, **given: Any) -> closing[Trainer]:
    if RunFolder(run).config().get("command") == "reps":
        raise UserError(f"{run} is a REPS run, which keeps no designs")
    return closing(Trainer.load(run, device="cpu", **given))


def add(run: Path, sheet: Path, feedback: str | None, rater: str | None, **given: Any) -> None:
    with _opened(run, **given) as trainer:
        add_to(trainer, sheet, feedback, rater)


def add_to(trainer: Trainer, sheet: Path, feedback: str | None, rater: str | None) -> None:
    new, known = trainer.add_sheet(sheet, feedback, rater)
    print(f"{len(new)} added" + f", {known} known already" * bool(known) + ". They cost no budget.")
    print_spans(new)


def top(run: Path, count: int, proposed: bool, out: Path | None, **given: Any) -> None:
    whole_number("-k", count)
    if out and out.is_file() and out.stat().st_size:
        raise UserError(f"{out} exists, and is left as it is; choose another name")
    with _opened(run, **given) as trainer:
        designs, components = trainer.top(count, not proposed), trainer.ledger.component_names()
        limited = bool(trainer.plan.limits)
    if not designs:
        raise UserError("the search found no design that has not been asked for already")
    rows = [_row(design, sorted(components), limited) for design in designs]
    if not any(design.failure for design in designs):
        rows = [{name: cell for name, cell in row.items() if name != "failure"} for row in rows]
    if not out:
        _print_table(rows, designs)
        return
    for row, design in zip(rows, designs, strict=True):
        row["file"] = str(
            write_episode(RunFolder(run), design.episode.id, to_bytes(design.episode))
        )
    write_output(out, table_bytes(out.name, [list(rows[0]), *(list(row.values()) for row in rows)]))
    print_text(f"{plural(len(rows), 'design')}. Sheet: {out}\n")


def _row(design: Design, components: list[str], limited: bool) -> dict[str, Cell]:
    """Its score columns are those that `add` reads."""
    score = "" if design.score is None else design.score
    row: dict[str, Cell] = {"id": design.episode.id}
    row |= {DESIGN: design.episode.text} if design.episode.text else {}
    row |= {f"score:{name}": design.components.get(name, "") for name in components}
    row |= {"total" if components else "score": score, "measured": design.measurements}
    figures = "predicted", "low", "high", "failure", *["within_limits"] * limited
    return row | {name: float(f"{getattr(design, name):.6g}") for name in figures}


def _print_table(rows: list[dict[str, Cell]], designs: list[Design]) -> None:
    """The design goes last, since it may be long."""
    names = [n for n in rows[0] if n != DESIGN and any(row[n] not in ("", 0) for row in rows)]
    names = list(dict.fromkeys([*names, "predicted", "low", "high"]))
    table = [[*(name.removeprefix("score:") for name in names), DESIGN]]
    for row, episode in zip(rows, (design.episode for design in designs), strict=True):
        text = episode.text or numbers_as_text(episode.actions[:WIDEST])
        text = text if episode.text or len(text) <= WIDEST else f"{text[:WIDEST]}..."
        cells = (row[name] for name in names)
        table.append([*(c if isinstance(c, str) else f"{c:.5g}" for c in cells), text])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print_text(printable("  ".join(map(str.ljust, line, widths)).rstrip()) + "\n")
    print("low and high bound the 90% interval of a new measurement.")
