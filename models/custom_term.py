"""A term of your own: a score that falls whenever an action changes, as a valve wears.

    python models/custom_term.py

The built-in terms see one step or the whole episode, and need many scores to find a rule on pairs
of steps. From the command line: `--terms custom_term:Travel`.
"""

import numpy as np
from torch import Tensor

import gp_rl


class Travel(gp_rl.Term):
    """How far each action moves from one step to the next, summed over the episode."""

    def of_steps(self, steps: gp_rl.Steps) -> Tensor:
        return (steps.actions - steps.actions.roll(1, 0)).abs() * (steps.times > 0)[:, None]

    def features(self, steps: gp_rl.Steps) -> Tensor:
        return steps.add_up(self.of_steps(steps))

    def credit(self, steps: gp_rl.Steps, weights: Tensor) -> Tensor:
        """Optional. Without it the last step earns the whole term, and a policy learns slower."""
        return self.of_steps(steps) @ weights


def score(episode: gp_rl.Episode) -> float:
    return float(episode.actions.sum() - 2 * np.abs(np.diff(episode.actions, axis=0)).sum())


def main() -> None:
    rng = np.random.default_rng(0)
    logged = [(rng.normal(size=(21, 2)), rng.uniform(-1, 1, (20, 1))) for _ in range(200)]
    for name, terms in (("built-in terms", []), ("with Travel", [Travel()])):
        study = gp_rl.OfflineStudy(logged, budget=12, terms=terms).score(score)
        truth = np.array(list(map(score, study.episodes)))
        errors = study.predict(steps=False).scores.mean - truth
        print(f"{name}: 12 scores explain this share of all: {1 - errors.var() / truth.var():.2f}")


if __name__ == "__main__":
    main()
