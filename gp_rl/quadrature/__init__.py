"""A covariance in, a weighted subset out. Knows nothing of reinforcement learning."""

from gp_rl.quadrature.selection import SELECTORS, Rule, select

__all__ = ["SELECTORS", "Rule", "select"]
