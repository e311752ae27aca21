"""The one place where a method is looked up by its name."""

from gp_rl.pg.estimators import Estimator
from gp_rl.pg.paper import Full, ReturnQuadrature, RewardQuadrature
from gp_rl.pg.posterior import PosteriorReward

METHODS: dict[str, type[Estimator]] = {
    "posterior": PosteriorReward,
    "full": Full,
    "kq-return": ReturnQuadrature,
    "kq-reward": RewardQuadrature,
}
