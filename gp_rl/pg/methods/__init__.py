"""The one place where a method is looked up by its name."""

from gp_rl.pg.methods.base import Estimator
from gp_rl.pg.methods.paper import Full, ReturnQuadrature, RewardQuadrature
from gp_rl.pg.methods.posterior import PosteriorReward

METHODS: dict[str, type[Estimator]] = {
    "posterior": PosteriorReward,
    "full": Full,
    "kq-return": ReturnQuadrature,
    "kq-reward": RewardQuadrature,
}
