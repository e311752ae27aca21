"""How scores come from an episode's latent value."""

from copy import deepcopy

from gp_rl.gp.episode.likelihoods.base import ScoreLikelihood
from gp_rl.gp.episode.likelihoods.laplace import Density, Laplace
from gp_rl.gp.episode.likelihoods.student import Student


def likelihood_for(given: ScoreLikelihood | Density | None) -> ScoreLikelihood:
    """A fresh one, since it keeps what it has observed."""
    if given is None:
        return Student()
    return deepcopy(given) if isinstance(given, ScoreLikelihood) else Laplace(given)
