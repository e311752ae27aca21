"""Gaussian processes for reinforcement learning when episodes are costly to score."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gp_rl.episodes import Episode as Episode
    from gp_rl.errors import UserError as UserError
    from gp_rl.gp.episode_gp import EpisodeGP as EpisodeGP
    from gp_rl.kernels import Columns as Columns
    from gp_rl.kernels import DeepKernel as DeepKernel
    from gp_rl.operators import episode_covariance as episode_covariance
    from gp_rl.pg.trainer import Trainer as Trainer
    from gp_rl.quadrature import Rule as Rule
    from gp_rl.quadrature import select as select
    from gp_rl.reps.dual import solve_dual as solve_dual
    from gp_rl.reps.embedding import ConditionalEmbedding as ConditionalEmbedding
    from gp_rl.reps.learners import BatchREPS as BatchREPS
    from gp_rl.reps.learners import OnlineREPS as OnlineREPS
    from gp_rl.reps.policy import GPPolicy as GPPolicy
    from gp_rl.runs.callbacks import EarlyStopping as EarlyStopping

# Loaded on first use, so that `--help` needs no torch and the GP layer no simulator.
_HOMES = {
    "BatchREPS": "reps.learners",
    "Columns": "kernels",
    "ConditionalEmbedding": "reps.embedding",
    "DeepKernel": "kernels",
    "EarlyStopping": "runs.callbacks",
    "Episode": "episodes",
    "EpisodeGP": "gp.episode_gp",
    "GPPolicy": "reps.policy",
    "OnlineREPS": "reps.learners",
    "Rule": "quadrature",
    "Trainer": "pg.trainer",
    "UserError": "errors",
    "episode_covariance": "operators",
    "select": "quadrature",
    "solve_dual": "reps.dual",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gp_rl' has no attribute {name!r}")
    return getattr(import_module(f"gp_rl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
