"""What a rater may answer for each kind of feedback, and what that is in the ledger."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from gp_rl.episodes import COMPARISON, PASS, RATING, SCORE
from gp_rl.errors import LARGEST, UserError, look_up
from gp_rl.rating.answers import Answer
from gp_rl.rewards.numerals import read_number, readings

STARS = 5


class Choice(NamedTuple):
    label: str
    keys: tuple[str, ...]  # as a browser names them, in lower case; the first is shown
    value: float


CHOICES: dict[str, dict[str, Choice]] = {
    COMPARISON: {
        "a": Choice("A is better", ("arrowleft", "a"), 1.0),
        "level": Choice("Level", ("l", "="), 0.5),
        "b": Choice("B is better", ("arrowright", "b"), 0.0),
    },
    PASS: {"pass": Choice("Pass", ("p",), 1.0), "fail": Choice("Fail", ("f",), 0.0)},
    RATING: {str(n): Choice("★" * n, (str(n),), n) for n in range(1, STARS + 1)},
    SCORE: {},
}
PROMPTS = {
    COMPARISON: "Which is better?",
    PASS: "Does this pass?",
    RATING: "How good is this?",
    SCORE: "What score does this get?",
}


class Form(NamedTuple):
    """The page sends a choice's name, or the text in each of the `fields`, or null."""

    kind: str
    components: Sequence[str]

    @property
    def choices(self) -> dict[str, Choice]:
        return CHOICES[self.kind]

    @property
    def prompt(self) -> str:
        return PROMPTS[self.kind]

    @property
    def fields(self) -> list[str]:
        return [] if self.choices else list(self.components) or ["Score"]

    def swaps(self, question: str, rater: str) -> bool:
        """Whether A is the pair's second episode: a coin's toss that a reload does not repeat."""
        toss = blake2b(f"{question} {rater.casefold()}".encode()).digest()[0] % 2
        return self.kind == COMPARISON and bool(toss)

    def read(self, sent: Any, swapped: bool) -> Answer:
        if sent is None:
            return None
        if self.choices:
            value = look_up("answer", sent, self.choices).value
            return 1 - value if swapped else value
        if not (isinstance(sent, list) and list(map(type, sent)) == [str] * len(self.fields)):
            raise UserError(f"the answer needs a text for each of {self.fields}")
        numbers = [_number(text.strip()) if text.strip() else None for text in sent]
        if numbers.count(None) == len(numbers):
            raise UserError("type a number, or choose “Cannot tell”")
        return dict(zip(self.fields, numbers, strict=True)) if self.components else numbers[0]

    def in_words(self, answer: Answer, swapped: bool) -> str:
        if answer is None:
            return "Cannot tell"
        if isinstance(answer, dict):
            return ", ".join(f"{name} {v:.12g}" for name, v in answer.items() if v is not None)
        labels = {choice.value: choice.label for choice in self.choices.values()}
        return labels.get(1 - answer if swapped else answer, f"{answer:.12g}")


def _number(text: str) -> float:
    if not readings(text) or abs(number := read_number(text, ".", {})) >= LARGEST:
        raise UserError(f"{text!r:.40} is not a number between ±{LARGEST:g}")
    return number
