"""What a term of the score must give, and what it is given to prepare with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from gp_rl.gp.episode.steps import Steps, sample_steps
from gp_rl.kernels import Columns

REFERENCE_STEPS = 4096

# From some steps (n, D) and their times (n,) to their rewards (n,), in NumPy.
Online = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Reference(Steps):
    """The episodes that features are made to suit, with the model's kernel, rank and seed. The
    first `scored` of them have scores."""

    def __init__(
        self,
        episodes: Sequence[Tensor],
        columns: Columns,
        origin: Tensor | float,
        kernel: Kernel,
        rank: int,
        seed: int,
        scored: int = 0,
    ) -> None:
        super().__init__(episodes, columns, origin)
        self.kernel, self.rank, self.seed, self.scored = kernel, rank, seed, scored

    @cached_property
    def sample(self) -> Tensor:
        """Some of the steps (n, D)."""
        return sample_steps(self.episodes, REFERENCE_STEPS, np.random.default_rng(self.seed))

    @cached_property
    def variables(self) -> list[int]:
        """For each column, which element of the state or the action it holds. s′ counts as s."""
        columns = self.columns
        states = np.arange(len(columns.state))
        numbers = np.concatenate([states, len(states) + np.arange(len(columns.action)), states])
        return numbers[np.argsort([*columns.state, *columns.action, *columns.next_state])].tolist()


class Term(ABC):
    """One term φ(e)·w of an episode's score, so its covariance is Σ_j v_j φ_j(e) φ_j(e′).

    The weights w are integrated out, and the model averages over their variances v under a
    sparsity prior: the scores decide which terms and features count. Only `features` is required.

    Attributes:
        name: its key under `parts` in the log; by default the class's, in lower case.
        prior: the prior median of log(its share in the scores' variance). `fit` may change it.

    Example:
        >>> class Jerk(gp_rl.Term):
        ...     def features(self, steps):
        ...         changes = steps.actions.diff(dim=0, prepend=steps.actions[:1])
        ...         return steps.add_up(changes.square() * (steps.times > 0)[:, None])
        >>> trainer = gp_rl.Trainer("toy", terms=[Jerk()], budget=4).learn(1)
    """

    prior = -3.0
    module: Any = None  # a torch module with the parameters that `fit` learns; a run stores them
    damped = False  # whether its credit is noisy, and so is used only as far as the term matters

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def fit(self, scored: Steps, scores: Tensor, updates: int, seed: int) -> None:  # noqa: B027
        """Improve `module` by about that many steps, on `scores` (N,) of order one. `prepare`
        follows."""

    def prepare(self, reference: Reference) -> None:  # noqa: B027
        """Suit the features to these episodes. Called on a copy, each time the history has grown
        by a fifth."""

    @abstractmethod
    def features(self, steps: Steps) -> Tensor:
        """(N, m), each row from its own episode alone. The model centres and scales them."""

    def groups(self, count: int) -> tuple[Tensor, list[Hashable]]:
        """For each of the `count` features a group, which shares one variance; and for each group
        the variable that it is about, which shares a factor. The groups must stay the same."""
        return torch.arange(count, device="cpu"), [self.name] * count

    def credit(self, steps: Steps, weights: Tensor) -> Tensor | None:
        """Rewards (S, k) that add up to `features @ weights` (m, k), but for what no action can
        change. None pays it all at the last step."""
        return None

    def online(self, weights: Tensor) -> Online | None:
        """The same for `wrap`, for `weights` (m,) and without sight of the later steps."""
        return None
