"""The ledger as the page uses it: each rater's own answers, in the order in which they came."""

from gp_rl.episodes import Result
from gp_rl.rewards.database import DONE, OPEN
from gp_rl.rewards.ledger import INHERITED, Ledger
from gp_rl.rewards.verdicts import CANNOT_TELL

Answer = float | dict[str, float | None] | None  # None is "cannot tell"


class Answers(Ledger):
    def last_event(self) -> int:
        """It grows with every answer and correction, also with those from a sheet."""
        return self._column("SELECT coalesce(max(number), 0) FROM events")[0]

    def answered_by(self, rater: str) -> list[str]:
        """The questions, oldest first. A correction leaves a question in its place."""
        query = """SELECT coalesce(origin, events.id), name, iteration FROM raters
            JOIN events ON number = raters.event LEFT JOIN repeats USING (id)
            JOIN requests ON requests.id = coalesce(origin, events.id) ORDER BY number"""
        names = (
            name
            for name, signed, iteration in self._added_rows("raters", query)
            if signed.casefold() == rater.casefold() and iteration != INHERITED
        )
        return list(dict.fromkeys(names))

    def answer_in(self, request: str) -> Answer:
        return _plain(self.rewards(request)) if self.state(request) == DONE else None

    def record(self, question: str, rater: str, answer: Answer, correct: bool) -> bool:
        """Say whether `answer` is the rater's now. Only `correct` replaces their earlier one."""
        with self.together():
            request = self.answer_by(question, rater)
            if request and not correct:
                return self.answer_in(request) == answer
            # Whatever another rater or a sheet has said stays, "cannot tell" included.
            if not request:
                is_open = self.state(question) == OPEN
                request = question if is_open else self.repeat(question, INHERITED)
            if answer is None:  # final, or the model would learn that such episodes break a scorer
                self.fail(request, CANNOT_TELL, correct, final=True, rater=rater)
            else:
                self.tell(request, answer, correct, rater)
        return True


def _plain(result: Result) -> Answer:
    if isinstance(result, dict):
        return {name: None if v is None else float(v.sum()) for name, v in result.items()}
    return float(result.sum())
