"""How much noise the policy has as a run goes on. `elapsed` and `progress` run from 0 to 1."""

import numpy as np
import torch

from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.policy import Gaussian, Policy, masked
from gp_rl.pg.config import Learning
from gp_rl.pg.methods.base import Context

# In the log of the actions' noise, over the run:
SEARCH_FALL, LIMIT_FALL = 1.5, 2.5
# Where long episodes end early: the entropy's first weight, the share of the run after which it is
# gone, and where the highest log of the noise lies then and at the end, from its first value.
RESTLESSNESS, SETTLING, CEILINGS = 0.02, 0.6, (0.3, -1.3)
EARLY = 30  # iterations; a run that is planned to be so short may well be continued
ENTROPY_FLOORS = 0.8, 0.15  # shares of the highest entropy, at the start and at the end
ENTROPY_GAIN = 3.0


def search_noise(config: Learning, progress: float) -> float:
    """The log of the actions' noise during a search."""
    return config.log_std - SEARCH_FALL * progress


def floor_weight(policy: Policy, batch: Batch, progress: float) -> float:
    """The entropy weight that pushes a search's discrete actions back above their floor."""
    if isinstance(policy.distribution, Gaussian):
        return 0.0
    outputs = masked(policy.network(batch.states), batch.masks)
    entropy = float(policy.distribution.entropy(outputs).mean())
    highest = float(np.log(policy.distribution.counts).sum())
    if batch.masks is not None:
        even = masked(torch.zeros_like(outputs), batch.masks)
        highest = float(policy.distribution.entropy(even).mean())
    floor = float(np.interp(progress, [0, 1], ENTROPY_FLOORS))
    return ENTROPY_GAIN * max(floor - entropy / max(highest, 1e-9), 0)


def restlessness(policy: Policy, ended: float, elapsed: float) -> float:
    """An entropy weight, if a share of long episodes has `ended` early. Less noise always pays at
    first, and a policy that follows that settles on a short dash or on standing still."""
    continuous = isinstance(policy.distribution, Gaussian)
    return continuous * RESTLESSNESS * ended * max(1 - elapsed / SETTLING, 0)


def quieten(context: Context, ended: float, elapsed: float, limits: bool = False) -> None:
    """A policy keeps as far from a limit or a fall as its noise demands, and its own noise falls
    too slowly."""
    falls, distribution = ended and context.sandbox.iteration > EARLY, context.policy.distribution
    if (falls or limits) and isinstance(distribution, Gaussian):
        fall = -LIMIT_FALL * elapsed if limits else np.interp(elapsed, [SETTLING, 1], CEILINGS)
        distribution.log_std.clamp_(max=context.learning.log_std + float(fall))
