"""`gp-rl status`, and the sentences on a run's best policy. It imports no torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gp_rl.cli.printing import plural, print_text, printable
from gp_rl.episodes import SCORE
from gp_rl.pg.cautions import ENOUGH_PREDICTIONS
from gp_rl.pg.status import WAITING, Status, status_of

LISTED = 5  # requests of each state; --json has them all


def status(run: Path, as_json: bool) -> None:
    found = status_of(run)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    for label, lines in _sections(found):
        for number, line in enumerate(lines):
            print_text(f"{label * (not number):<12}{printable(line)}\n")


def _sections(found: Status) -> Iterator[tuple[str, list[str]]]:
    yield "Run", [found["run"]]
    state = f"{found['state']}{' for scores' * (found['state'] == WAITING)}"
    state += f", after {_of(found['iterations'], found['planned_iterations'])} iterations"
    yield (
        "State",
        [state + (f", in round {_of(r, found['rounds'])}" if (r := found.get("round")) else "")],
    )
    if "spent" in found:
        warning = ["You have not run it from this folder before: read it before you --trust it."]
        yield (
            "Scorer",
            [found["scorer"] or "the environment's own reward", *warning * found["needs_trust"]],
        )
        yield "Budget", _budget(found)
        yield "Open", _listed([_request(row) for row in found["open"]])
        yield "Failed", _listed([_request(row) for row in found["failed"][::-1]])
        yield "Best paid", _best_paid(found["best_paid"])
        yield (
            "Best policy",
            list(policy_lines(found["best_policy"])) if found["best_policy"] else [],
        )
        yield "Trust", _trust(found)
    yield "Next", found["next"]


def _of(part: int, whole: int | None) -> str:
    return f"{part} of {whole}" if whole else str(part)


def _budget(found: Status) -> list[str]:
    counts = (
        f"{found['answered']} answered, {len(found['failed'])} failed, {len(found['open'])} open"
    )
    counts += f", {found['repeated']} repeated" * bool(found["repeated"])
    lines = [f"{_of(found['spent'], found['budget'])} spent: {counts}"]
    if outside := found["outside_budget"]:
        lines.append(f"{plural(outside, 'result')} from outside the budget")
    if found["results"].keys() - {SCORE}:
        kinds = ", ".join(f"{kind} {count}" for kind, count in found["results"].items())
        lines.append(f"results by kind: {kinds}")
    return lines + [f"raters: {', '.join(found['raters'])}"] * bool(found["raters"])


def _request(row: dict[str, Any]) -> str:
    name = row["id"] + (f" ({' against '.join(row['episodes'])})" if "episodes" in row else "")
    return f"{name}: {row['reason']}" if "reason" in row else name


def _listed(lines: list[str]) -> list[str]:
    return lines[:LISTED] + [f"and {len(lines) - LISTED} more"] * (len(lines) > LISTED)


def _best_paid(best: dict[str, Any] | None) -> list[str]:
    if not best:
        return []
    parts = [
        f"{name} {value:.6g}" for name, value in best["components"].items() if value is not None
    ]
    line = f"{best['score']:.6g}, by {best['id']}" + f" ({', '.join(parts)})" * bool(parts)
    return [line, *([best["design"]] if "design" in best else [])]


def _trust(found: Status) -> list[str]:
    record, cautions = found["record"], [f"Caution: {caution}." for caution in found["cautions"]]
    if not (found["best_policy"] or cautions or record):
        return ["There is no estimate to check."]
    checked = record.get("predictions") or record.get("judged") or 0
    verdict = "No cautions." if checked >= ENOUGH_PREDICTIONS else "Too few checks to tell yet."
    return [*(cautions or [verdict]), *record_lines(record)]


def policy_lines(best: dict[str, Any]) -> Iterator[str]:
    yield (
        f"iteration {best['iteration']}, estimated return {best['return']:.6g} "
        f"(90% interval {best['low']:.6g} to {best['high']:.6g})."
    )
    if best["failure_rate"]:
        yield f"The scorer is expected to fail on {best['failure_rate']:.0%} of its episodes."
    if best["within_limits"] is not None:
        yield f"An episode of it keeps the limits with a chance of {best['within_limits']:.0%}."


def record_lines(record: dict[str, Any]) -> Iterator[str]:
    if "judged" in record:
        yield f"The model foresaw {record['foreseen']:.0%} of {record['judged']} verdicts."
    elif record:
        yield (
            f"{record['coverage']:.0%} of {record['predictions']} scores fell in the 90% interval "
            "predicted before paying."
        )
