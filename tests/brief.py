"""A reward model that takes half the time, for tests that do not turn on how well it fits."""

from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def brief_fits():
    with patch.multiple("gp_rl.reward_model.component", WALK_STEPS=range(4, 9), TERM_UPDATES=1):
        yield
