"""The terms that a score is the sum of. A new one is a file here, and a name in `TERMS`."""

from gp_rl.gp.episode.terms.last import Last
from gp_rl.gp.episode.terms.sums import Mean, Sum
from gp_rl.gp.episode.terms.whole import Whole

TERMS = (Sum, Mean, Last, Whole)  # `Sum` is first, since rewards for each step bear on it alone
