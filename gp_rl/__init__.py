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

# Loaded on first use, so that `--help` needs no torch and the GP layer no simulator.
_HOMES = {
    "Columns": "kernels",
    "DeepKernel": "kernels",
    "Episode": "episodes",
    "EpisodeGP": "gp.episode_gp",
    "Rule": "quadrature",
    "Trainer": "pg.trainer",
    "UserError": "errors",
    "episode_covariance": "operators",
    "select": "quadrature",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gp_rl' has no attribute {name!r}")
    return getattr(import_module(f"gp_rl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
