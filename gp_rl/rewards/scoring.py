"""Paying for open requests: one call each, recorded as it ends, and what stops the paying."""

import math
import threading
import warnings
from collections import deque
from concurrent.futures import Executor, Future
from functools import partial
from weakref import WeakKeyDictionary

from gp_rl.episodes import COMPARISON, RATING, Subject
from gp_rl.errors import UserError
from gp_rl.rewards.calling import Answer, RewardFunction, failure_of
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.database import DONE, FAILED, OPEN
from gp_rl.rewards.dispatch import Dispatcher
from gp_rl.rewards.inspection import Inspector
from gp_rl.rewards.labels import label
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.results import NoScoreError
from gp_rl.rewards.verdicts import CANNOT_TELL
from gp_rl.rewards.workers import NotCalledError


class Scorer:
    """Calls `reward` for a ledger's open requests.

    After a failed call the others go on. A result of a wrong form is a mistake in the user's
    code, and stops them. `takes_late` says whether a score of an earlier iteration is still of
    use, and `budget` caps all calls, repeated ones too.
    """

    def __init__(
        self,
        reward: RewardFunction,
        config: Scoring,
        executor: Executor | None,
        takes_late: bool = False,
        budget: int | None = None,
        combiner: Combiner | None = None,
    ) -> None:
        self.config, self._takes_late, self._budget = config, takes_late, budget
        self._name, self._calls = str(label(reward)), Dispatcher(reward, config, executor)
        self._inspector = Inspector(combiner or Combiner(), config.streak)
        self._trial: str | None = None  # a request that shows whether the scorer still works
        self._streak: list[str] = []  # the latest requests, if they all failed
        self._kept: WeakKeyDictionary[Future, Answer] = WeakKeyDictionary()
        self._keeping = threading.Lock()

    def pay(self, ledger: Ledger, left_open: int = 0) -> None:
        """Returns when at most that many requests are open, and their calls are under way.

        A UserError stops it sooner. Calls that have begun are paid for, so they finish first.
        """
        calls, stop, doomed = self._calls, None, []
        under_way = {episode.id for episode in calls.running.values()}
        if waiting := deque(name for name in ledger.ids(OPEN) if name not in under_way):
            self._inspector.begin(ledger)
        patient = False
        while True:
            for future in calls.ended(patient):
                try:
                    waiting.extendleft(self._settle(ledger, future))
                except UserError as error:
                    if stop:  # another call that was under way
                        warnings.warn(str(error), stacklevel=1)
                    stop = stop or error
                if self._seems_broken(ledger, waiting):
                    doomed += self._streak
                    stop, self._streak = stop or self._broken(ledger), []
            if stop:
                calls.cancel_queued()
            while waiting and not stop and calls.has_room():
                if ledger.state(name := waiting.popleft()) == OPEN:
                    episode = ledger.subject(name)
                    future = calls.start(episode, ledger.kind(name))
                    ledger.hold()
                    # Record the result as it arrives, even if the trainer is busy or has given up.
                    future.add_done_callback(partial(self._keep_quietly, ledger, episode))
            if not (patient := len(calls.running) > (0 if stop else left_open)):
                break
        if doomed:
            of_use = ledger.ids(FAILED, None if self._takes_late else ledger.last_iteration())
            ledger.reopen((n for n in (*doomed, *self._streak) if n in of_use), self._budget)
            self._streak = []
        if stop:
            raise stop

    def _seems_broken(self, ledger: Ledger, waiting: deque[str]) -> bool:
        """A streak of failures may be an edge that the policy has found. To tell, it asks again
        for an episode that was scored."""
        config, streak, trial = self.config, self._streak, self._trial
        if len(streak) < config.streak or (trial and ledger.state(trial) == OPEN):
            return False
        if trial in streak:
            ledger.fail(streak.pop(streak.index(trial)), "", final=True)
            return True
        if config.max_failures or not (self._takes_late and (scored := ledger.ids(DONE))):
            return True
        if ledger.spent() >= (self._budget or math.inf):
            return len(streak) >= 2 * config.streak
        self._trial = ledger.repeat(scored[-1], ledger.last_iteration())
        waiting.appendleft(self._trial)
        return False

    def _broken(self, ledger: Ledger) -> UserError:
        return UserError(
            f"{len(self._streak)} episodes in a row got no score, so the run stops "
            f"and can be resumed. The last cause: {ledger.reason(self._streak[-1])}"
        )

    def _settle(self, ledger: Ledger, future: Future) -> list[str]:
        """Record a call that has ended or is overdue. Returns its request if that gets a retry."""
        episode, still_runs = self._calls.running[future], not future.done()
        name = episode.id
        try:
            if still_runs:
                overdue = f"no result after {self.config.timeout:g} seconds"
                answer = Answer(failure=f"{failure_of(episode)}: {overdue}")
            else:
                answer = self._keep(ledger, episode, future)
        finally:
            self._calls.forget(future)
        if answer.mistake:
            raise UserError(
                f"{answer.mistake}. The reward function returned {answer.quoted}, which the ledger "
                f"keeps. Mend the function, and `tell` the score of {name} before you resume; it "
                "is not bought again"
            )
        if not answer.failure:
            self._streak = []
            self._inspector.check(ledger, episode, answer)
            return []
        with ledger.together():
            if ledger.state(name) == DONE:  # told in the meantime
                return []
            # A call that cannot be ended may yet give its score, so a second would buy it twice.
            ledger.fail(name, answer.failure, final=still_runs)
            retry = ledger.reopen([name], self._budget, self.config.retries + 1)
        warnings.warn(f"recorded as failed: {answer.failure}", stacklevel=1)
        self._streak += [] if retry else [name]
        return retry

    def _keep(self, ledger: Ledger, episode: Subject, future: Future) -> Answer:
        """Put what a finished call returned into the ledger, once."""
        with self._keeping:
            if future not in self._kept:
                answer = _answer_of(episode, future)
                try:
                    kept = answer if answer.text is None else self._write(ledger, episode, answer)
                except OSError as error:
                    lost = f"{episode.id} scored {answer.quoted}, not yet recorded"
                    raise OSError(f"{error}; {lost}") from error
                self._kept[future] = kept
            return self._kept[future]

    def _write(self, ledger: Ledger, episode: Subject, answer: Answer) -> Answer:
        """Returns the answer with what the ledger has found wrong with it."""
        with ledger.together():
            try:
                if not answer.mistake:
                    self._inspector.check_kind(episode, answer)
                    # If a score was told from outside in the meantime, the history keeps both.
                    ledger.tell(episode.id, answer.result, correct=True)
            except NoScoreError as error:
                if ledger.kind(episode.id) not in (RATING, COMPARISON):
                    answer = answer._replace(failure=str(error))
                elif ledger.state(episode.id) != DONE:
                    ledger.fail(episode.id, CANNOT_TELL, final=True)
            except UserError as error:
                answer = answer._replace(mistake=str(error))
            reason = f"{answer.mistake}: {answer.quoted}" if answer.mistake else answer.failure
            if reason and ledger.state(episode.id) != DONE:
                ledger.fail(episode.id, reason, final=bool(answer.mistake))
            ledger.note_call(episode.id, self._name, str(answer.text))
        return answer

    def _keep_quietly(self, ledger: Ledger, episode: Subject, future: Future) -> None:
        """`_keep` in the executor's thread. Errors are left for `_settle` to report."""
        try:
            self._keep(ledger, episode, future)
        except (UserError, OSError) as error:
            if isinstance(error, OSError) and future not in self._calls.running:
                warnings.warn(str(error), stacklevel=1)  # `_settle` will not run for this call
        finally:
            ledger.release()

    def abandon(self) -> None:
        """After Ctrl-C or an error. What has not arrived stays open."""
        if self._calls.running:
            self.close()

    def close(self) -> None:
        """Stop our own workers. An executor that was given stays the caller's."""
        self._calls.close()


def _answer_of(episode: Subject, future: Future) -> Answer:
    if future.cancelled():
        raise NotCalledError(f"the executor cancelled the call for episode {episode.id}")
    if (error := future.exception()) is None:
        return future.result()
    if isinstance(error, NotCalledError):
        raise error
    return Answer(failure=f"{failure_of(episode)}: {type(error).__name__}: {error}")
