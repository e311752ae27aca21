"""How many results a reward model takes."""

from gp_rl.errors import UserError

MOST_SCORES = 20_000
MOST_VERDICTS = 2_000  # also for a user's likelihood: both cost the cube of their number


def capacity(plain_scores: bool) -> int:
    return MOST_SCORES if plain_scores else MOST_VERDICTS


def check_count(count: int, plain_scores: bool) -> None:
    if count > (most := capacity(plain_scores)):
        kind = "scores" if plain_scores else "results, with verdicts or a likelihood of your own"
        raise UserError(f"the reward model takes at most {most:,} {kind}, not {count:,}")
