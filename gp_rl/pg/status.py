"""Where a run stands, read from its folder without torch, also while a trainer runs in it."""

import shlex
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from gp_rl.episodes import COMPARISON, VERDICTS
from gp_rl.pg.cautions import cautions, coverage
from gp_rl.pg.config import Plan
from gp_rl.pg.rounds import Stage, stored_plan
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.config import EXTERNAL
from gp_rl.rewards.database import DONE, FAILED, OPEN
from gp_rl.rewards.inspection import NO_SIGNAL, why_no_estimate
from gp_rl.rewards.labels import label
from gp_rl.rewards.ledger import INHERITED, Entry, Ledger
from gp_rl.rewards.sheet import texts_of
from gp_rl.runs.checkpoint import read_checkpoint
from gp_rl.runs.consent import SOLVER, has_consent, stored_command
from gp_rl.runs.folder import LEDGER, Metrics, RunFolder
from gp_rl.runs.goals import present_goal_start, standing_rows
from gp_rl.runs.standings import has_new_goal, standings, weights_of
from gp_rl.runs.user_code import NAMES

TRAINING, WAITING, STOPPED, FINISHED = "training", "waiting", "stopped", "finished"
STEPPED = "stepped"  # in a REPS run's config.json: its episodes come through `update`
STALE = "a score or the goal has changed since the last estimate; `gp-rl resume` makes a new one"


Status = dict[str, Any]  # docs/runs.md has the keys


def typed(run: Path) -> str:
    """As one word of a command."""
    return shlex.quote(str(run.absolute() if str(run).startswith("-") else run))


def status_of(run: Path) -> Status:
    folder = RunFolder(run)
    config = folder.config_of("reps" if folder.config().get("command") == "reps" else "train")
    status: Status = {"run": str(folder.path), "env": config.get("env")}
    training = folder.is_training()
    if not folder.stamp(LEDGER):
        done, planned = len(folder.metrics()), config.get("planned_rollouts")
        state = TRAINING if training else STOPPED if done < (planned or 0) else FINISHED
        status |= {"state": state, "iterations": done, "planned_iterations": planned}
        verb = {TRAINING: "status", STOPPED: "resume", FINISHED: "eval"}[state]
        return status | {"next": [f"gp-rl {verb} {typed(run)}"]}
    checkpoint = read_checkpoint(folder, device=None)  # first, since the log is written before it
    log = folder.metrics()[: checkpoint["iterations"] if checkpoint else 0]
    plan, command = stored_plan(config, checkpoint), stored_command(folder.path, config)
    is_reps = config["command"] == "reps"
    if is_reps:
        plan = replace(plan, planned_iterations=config.get("planned_rollouts"))
    with closing(Ledger.open(folder.path / LEDGER)) as ledger, ledger.unchanging():
        status |= _payments(config, plan, ledger, checkpoint)
        status |= (
            _reps_trust(ledger, checkpoint, log)
            if is_reps
            else _estimate(config, ledger, checkpoint, log)
        )
        latest = max(len(log), ledger.last_iteration())
    spent = status["spent"] >= (plan.budget or float("inf"))
    if is_reps:
        over = len(log) >= plan.planned_iterations if plan.planned_iterations else spent
        over = over and bool(checkpoint and not checkpoint["rounds"]["open"])
    else:
        over = len(log) >= (plan.planned_iterations or 1) or (spent and plan.method != "posterior")
        over = over and latest == len(log)
    state = FINISHED if over and not status["open"] else STOPPED
    if status["open"] and config.get("reward_id") == EXTERNAL:
        state = WAITING
    status |= {
        "scorer": label(command) or config.get("reward"),
        "needs_trust": bool(command and not has_consent(folder.path, command)),
        "state": TRAINING if training else state,
        "iterations": len(log),
        "planned_iterations": plan.planned_iterations,
        "round": Stage.of(config).rounds_by(plan, latest) or None,
        "rounds": plan.rounds,
    }
    return status | {"next": _next(status, config, run)}


def _payments(config: dict[str, Any], plan: Plan, ledger: Ledger, checkpoint: Any) -> Status:
    def described(entry: Entry) -> dict[str, Any]:
        row: dict[str, Any] = {"id": entry.id, "kind": entry.kind}
        if entry.kind == COMPARISON:
            row["episodes"] = ledger.sides(entry.id)
        return row | ({"reason": reasons[entry.id]} if entry.id in reasons else {})

    rows, reasons = standings(config, ledger, checkpoint), ledger.last_failures()
    own = [row.entry for row in rows if row.entry.iteration != INHERITED]
    ranked = (row for row in rows if row.total is not None and row.within_limits)
    best = None
    if top := max(ranked, key=lambda row: row.total or 0.0, default=None):
        best = {"id": top.entry.id, "score": top.total, "components": top.entry.components}
        if ledger.holds(top.entry.id):
            best |= texts_of(ledger.subject(top.entry.id))
    return {
        "budget": plan.budget,
        "spent": ledger.spent(),
        "answered": sum(entry.state == DONE for entry in own),
        "repeated": ledger.spent() - len(own),
        "outside_budget": len(rows) - len(own),
        "results": Counter(row.entry.kind for row in rows if row.entry.state == DONE),
        "raters": sorted(set(ledger.raters().values())),
        "open": [described(entry) for entry in own if entry.state == OPEN],
        "failed": [described(entry) for entry in own if entry.state == FAILED],
        "best_paid": best,
    }


def _estimate(
    config: dict[str, Any], ledger: Ledger, checkpoint: Any, log: list[Metrics]
) -> Status:
    """The log's, unless the ledger has moved on. Making a new one would take the model."""
    status: Status = {"best_policy": None, "record": {}, "cautions": [], "stale": False}
    if not (log and log[-1].get("best_iteration") and checkpoint["reward_model"]):
        return status
    standing = ledger.revisions(before=len(log) + 1)
    if standing != checkpoint["reward_model"]["taken"] or has_new_goal(config, checkpoint):
        return status | {"stale": True, "cautions": [STALE]}
    start, combiner = present_goal_start(config), weights_of(config)
    checks = standing_checks(log, ledger, start)
    status["cautions"] = found = cautions(log[-1], checks, ledger, combiner, start == len(log))
    status["record"] = record_of(log[-1], checks)
    if not (why_no_estimate(ledger, combiner) or any(c.startswith(NO_SIGNAL) for c in found)):
        status["best_policy"] = best_in(log[-1])
    return status


def _reps_trust(ledger: Ledger, checkpoint: Any, log: list[Metrics]) -> Status:
    """REPS keeps no best policy, so there is only its reward model's record."""
    status: Status = {"best_policy": None, "record": {}, "cautions": [], "stale": False}
    if not (checkpoint and (model := checkpoint["reward_model"])):
        return status
    if ledger.revisions(before=checkpoint["rounds"]["last"] + 1) != model["taken"]:
        return status | {"stale": True, "cautions": [STALE]}
    record = record_of(log[-1], standing_checks(log, ledger))
    return status | {
        "record": record,
        "cautions": reps_cautions(log, ledger) if model["taken"] else [],
    }


def standing_checks(log: list[Metrics], ledger: Ledger, start: int = 0) -> list[Metrics]:
    """The predictions whose scores have not changed since."""
    return [c for row in standing_rows(log, start, ledger.revised()) for c in row["predictions"]]


def reps_cautions(log: list[Metrics], ledger: Ledger) -> list[str]:
    """Those of `Trainer` that do not rest on a best policy."""
    return cautions({}, standing_checks(log, ledger), ledger, Combiner(), False)


def best_in(row: Metrics) -> dict[str, Any] | None:
    names = "iteration", "return", "low", "high", "failure_rate", "within_limits"
    best = {name: row.get(f"best_{name}") for name in names}
    return None if best["return"] is None else best


def record_of(row: Metrics, checks: list[Metrics]) -> dict[str, Any]:
    """How well the model foresaw results before it had them."""
    if row.get("judged"):
        return {"judged": row["judged"], "foreseen": row["foreseen"]}
    return {"predictions": len(checks), "coverage": coverage(checks)} if checks else {}


def waits_for_people(config: dict[str, Any]) -> bool:
    return config.get("reward_id") == EXTERNAL and config["settings"].get("feedback") in VERDICTS


def _next(status: Status, config: dict[str, Any], run: Path) -> list[str]:
    name, state = typed(run), status["state"]
    resume = f"gp-rl resume {name}" + " --trust" * status["needs_trust"]
    learner = f"{config['mode'].title()}REPS" if config["command"] == "reps" else "Trainer"
    load = f"gp_rl.{learner}.load({str(run)!r}"
    objects = [n for n in ("env", *NAMES) if config.get(n) and not config.get(f"{n}_id")]
    if objects := [n for n in objects if not (n == "reward" and config.get(SOLVER))]:
        resume = f"{load}, {'=..., '.join(objects)}=...).resume()"
    if config.get(STEPPED):
        resume = f"go on calling `update`; after a stop, on {load})"
    if state == TRAINING:
        return [f"gp-rl status {name}"]
    if state == WAITING:
        sheets = [f"gp-rl ask {name} --out sheet.csv", f"gp-rl tell {name} sheet.csv", resume]
        return sheets + [f"gp-rl rate {name}"] * waits_for_people(config)
    if state == STOPPED or status["stale"] or config.get(STEPPED):
        return [resume]
    if status["best_policy"] and config.get("reward"):
        return [f"gp-rl top {name}"]
    return [f"gp-rl eval {name}" + " --best" * bool(status["best_policy"])]
