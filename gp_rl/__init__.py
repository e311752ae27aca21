"""Gaussian processes for reinforcement learning when episodes are costly to score."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gp_rl.episodes import Episode as Episode
    from gp_rl.episodes import Pair as Pair
    from gp_rl.errors import UserError as UserError
    from gp_rl.gp.botorch_model import EpisodeModel as EpisodeModel
    from gp_rl.gp.episode.level_two import EpisodeKernel as EpisodeKernel
    from gp_rl.gp.episode.model import EpisodeGP as EpisodeGP
    from gp_rl.gp.episode.steps import Steps as Steps
    from gp_rl.gp.episode.terms.base import Term as Term
    from gp_rl.gp.fitting import Assessment as Assessment
    from gp_rl.gp.fitting import assess as assess
    from gp_rl.gp.fitting import fit as fit
    from gp_rl.gp.reward_gp import RewardGP as RewardGP
    from gp_rl.kernels import Columns as Columns
    from gp_rl.kernels import DeepKernel as DeepKernel
    from gp_rl.kernels import ImageFeatures as ImageFeatures
    from gp_rl.kernels import check_kernel as check_kernel
    from gp_rl.kernels import image_kernel as image_kernel
    from gp_rl.offline.study import OfflineStudy as OfflineStudy
    from gp_rl.operators import episode_covariance as episode_covariance
    from gp_rl.pg.trainer import Trainer as Trainer
    from gp_rl.quadrature import Rule as Rule
    from gp_rl.quadrature import select as select
    from gp_rl.reps.dual import solve_dual as solve_dual
    from gp_rl.reps.embedding import ConditionalEmbedding as ConditionalEmbedding
    from gp_rl.reps.learners import BatchREPS as BatchREPS
    from gp_rl.reps.learners import OnlineREPS as OnlineREPS
    from gp_rl.reps.policy import GPPolicy as GPPolicy
    from gp_rl.reward_model.model import RewardModel as RewardModel
    from gp_rl.runs.callbacks import EarlyStopping as EarlyStopping

# Loaded on first use, so that `--help` needs no torch and the GP layer no simulator.
_HOMES = {
    "Assessment": "gp.fitting",
    "BatchREPS": "reps.learners",
    "Columns": "kernels",
    "ConditionalEmbedding": "reps.embedding",
    "DeepKernel": "kernels",
    "EarlyStopping": "runs.callbacks",
    "Episode": "episodes",
    "EpisodeGP": "gp.episode.model",
    "EpisodeKernel": "gp.episode.level_two",
    "EpisodeModel": "gp.botorch_model",
    "GPPolicy": "reps.policy",
    "ImageFeatures": "kernels",
    "OfflineStudy": "offline.study",
    "OnlineREPS": "reps.learners",
    "Pair": "episodes",
    "RewardGP": "gp.reward_gp",
    "RewardModel": "reward_model.model",
    "Rule": "quadrature",
    "Steps": "gp.episode.steps",
    "Term": "gp.episode.terms.base",
    "Trainer": "pg.trainer",
    "UserError": "errors",
    "assess": "gp.fitting",
    "check_kernel": "kernels",
    "episode_covariance": "operators",
    "fit": "gp.fitting",
    "image_kernel": "kernels",
    "select": "quadrature",
    "solve_dual": "reps.dual",
}
# Importing BoTorch changes GPyTorch's settings, so it waits until this one is asked for by name.
__all__ = [name for name in _HOMES if name != "EpisodeModel"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gp_rl' has no attribute {name!r}")
    return getattr(import_module(f"gp_rl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
