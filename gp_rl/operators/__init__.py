"""The lazy covariance between episodes, and its back ends."""

from gp_rl.operators.covariance import episode_covariance

__all__ = ["episode_covariance"]
