"""Results that nobody asked for. They enter the ledger outside the budget."""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from gp_rl.envs.replay import Replayer, checked_actions
from gp_rl.envs.spaces import actions_of
from gp_rl.envs.text import actions_in, text_of
from gp_rl.episodes import COMPARISON, SCORE, Episode, Pair, Subject, episodes_in
from gp_rl.errors import UserError
from gp_rl.pg.setup import Setup
from gp_rl.reward_model.inputs import as_episode, checked_states
from gp_rl.rewards.episode_files import digest, likeness, read_file
from gp_rl.rewards.ledger import ADDED, INHERITED, Ledger
from gp_rl.rewards.sheet import Scores, Terms, marks_shown, record, row_errors, scores_in
from gp_rl.rewards.sheet_rows import DESIGN, SIDES, Row, read_designs

MOST_ROWS = 10_000


class Added(NamedTuple):
    new: list[Scores]
    known: int  # rows that an earlier sheet has brought


class Adder:
    """For results of one kind of `feedback`, by default the run's."""

    def __init__(self, setup: Setup, ledger: Ledger, feedback: str | None) -> None:
        setup.check_remembers("uses results that it did not ask for")
        self._setup, self._ledger = setup, ledger
        self._actions = actions_of(setup.slot.spaces.action)
        self._kind = replace(setup.plan, feedback=feedback or setup.plan.feedback).asks_for
        self._columns = SIDES if self._kind == COMPARISON else (DESIGN,)
        own_parts = setup.code.has("likelihood") or setup.code.has("combine")
        if self._kind != SCORE and (own_parts or setup.plan.limits):
            raise UserError(f"a run with combine, limits or a likelihood takes no {self._kind}")

    def add(self, design: Any, result: Any, rater: str | None) -> str:
        subject, ledger = self._subject(design), self._ledger
        with ledger.together():
            key = digest(*episodes_in(subject))
            name = next(n for k in count(1) if (n := f"{ADDED}{key}-{k}") not in ledger)
            self._request(subject, name)
            ledger.take(name, result, False, self._setup.combiner().check, rater)
        return name

    def add_sheet(self, path: Path, rater: str | None) -> Added:
        """All of it or, after an error, none. A row's id follows from what it says, so the same
        sheet again adds nothing."""
        rows, ledger = read_designs(path, self._columns), self._ledger
        if len(rows) > MOST_ROWS:
            raise UserError(f"{path} has {len(rows):,} results, and {MOST_ROWS:,} is the most")
        code, limits = self._setup.code, self._setup.plan.limits
        terms = Terms.of(path.parent, ledger, code.sources["combine"], code.has("combine"), limits)
        shown, seen, ready = marks_shown(rows), Counter[str](), []
        for row in rows:  # replays are slow, so they are made before the ledger is locked
            with row_errors(path, row):
                try:
                    subject = self._in_row(row, path.parent)
                except UserError:
                    if row.sums_up:  # MEAN is also a peptide, so the label alone does not decide
                        continue
                    raise
                if row.id in ledger and _reads_alike(ledger.subject(row.id), subject):
                    raise UserError(
                        f"{row.id} is in this run already, so `gp-rl tell` takes its score; "
                        "for a further measurement of it, clear the id"
                    )
                scores, who = scores_in(row, self._kind, terms, shown), row.rater or rater or ""
                said = repr((self._kind, sorted(scores.items()), who.casefold()))
                seen[key := digest(*episodes_in(subject), said)] += 1
                name = f"{ADDED}{key}-{seen[key]}"
                ready.append((row._replace(id=name, rater=who), subject, scores))
        new = []
        with ledger.together():
            for row, subject, scores in ready:
                with row_errors(path, row):
                    if row.id not in ledger:
                        self._request(subject, row.id)
                        record(ledger, row, scores, False, terms)
                        new.append(scores)
        return Added(new, len(ready) - len(new))

    def _in_row(self, row: Row, folder: Path) -> Subject:
        cells = [row.texts.get(name) or row.file * (name == DESIGN) for name in self._columns]
        if not all(cells):
            raise UserError("it has a score, but no design")
        designs = [read_file(folder / c) if c.casefold().endswith(".npz") else c for c in cells]
        return self._subject(designs if self._kind == COMPARISON else designs[0])

    def _request(self, subject: Subject, name: str) -> None:
        if isinstance(subject, Pair):
            first, second = map(self._named, subject.wholes, (f"{name}-{side}" for side in SIDES))
            subject = replace(subject, id=name, wholes=(first, second))
        else:
            subject = self._named(subject, name)
        self._ledger.request([subject], INHERITED, self._kind)

    def _named(self, episode: Episode, name: str) -> Episode:
        if (start := self._ledger.start(episode.id)) is not None:
            self._ledger.note_start(name, start)
        return replace(episode, id=name)

    def _subject(self, design: Any) -> Subject:
        if self._kind != COMPARISON:
            if isinstance(design, Pair):
                raise UserError('a pair takes feedback="comparison"')
            return self._episode(design)
        pair = design if isinstance(design, Pair) else Pair("", design)
        if not (isinstance(pair.wholes, tuple | list) and len(pair.wholes) == 2):
            raise UserError("a comparison takes a pair of designs: (first, second)")
        first, second = map(self._episode, pair.wholes)
        return replace(pair, wholes=(first, second))

    @cached_property
    def _replayer(self) -> Replayer:
        return Replayer(self._setup.slot.env, self._setup.plan.horizon)

    def _episode(self, design: Any) -> Episode:
        if isinstance(design, Episode | Mapping):
            return self._checked(as_episode(0, design, self._setup.slot.spaces.observation))
        if isinstance(design, str):
            design = actions_in(self._setup.slot.env.env, design)
        episode = self._replayer.replay(checked_actions(design, self._actions))
        if self._replayer.is_random:
            warnings.warn(
                "the environment is random, so a replay of the actions may not be the episode that "
                "was scored; if the score depends on more than the actions, add the whole episode",
                stacklevel=1,
            )
        return episode

    def _checked(self, episode: Episode) -> Episode:
        """Only an environment without chance can say whether it could have made an episode."""
        setup = self._setup
        checked_states(episode, setup.encoder, self._actions)
        episode = replace(episode, actions=checked_actions(episode.actions, self._actions))
        if setup.slot.source is None:
            return episode
        if self._replayer.is_random:
            return replace(episode, text=text_of(setup.slot.env.env, episode))
        if not self._replayer.alike(episode, again := self._replayer.replay(episode.actions)):
            raise UserError("the environment gives other observations for the episode's actions")
        return again


def _reads_alike(first: Subject, second: Subject) -> bool:
    one, other = (list(map(likeness, episodes_in(subject))) for subject in (first, second))
    return one == other
