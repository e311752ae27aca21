"""What a reward model is made from, apart from its scores."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.envs.spaces import ObservationEncoder, actions_of
from gp_rl.envs.stored_spaces import Spaces
from gp_rl.envs.transitions import columns_for, transitions
from gp_rl.episodes import SCORE, VERDICTS, Episode, Episodes, Subject, episodes_in
from gp_rl.errors import UserError, blame
from gp_rl.gp.episode.features import smooth_kernel
from gp_rl.gp.episode.likelihoods import likelihood_for
from gp_rl.gp.episode.likelihoods.verdicts import Verdicts
from gp_rl.gp.episode.model import EpisodeGP
from gp_rl.gp.episode.terms import TERMS
from gp_rl.gp.noisy_kernel import checked_kernel
from gp_rl.reward_model.chain import PLAIN
from gp_rl.reward_model.component import Component
from gp_rl.reward_model.inputs import as_episode, checked_states
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.labels import label
from gp_rl.rewards.reading import Scored
from gp_rl.runs.user_code import UserCode
from gp_rl.settings import function_of

LARGEST_RANK = 1024
SHORT, NARROW = 128, 256  # the most steps, and numbers in a step, for level two and the search


class Recipe:
    """`settings` are a run's, by their names in config.json."""

    short = False  # whether episodes suit level two and the search

    def __init__(
        self, spaces: Spaces, code: UserCode, settings: Mapping[str, Any], device: torch.device
    ) -> None:
        self.spaces, self.device = spaces, device
        self.combiner = Combiner(code["combine"], None, settings.get("limits"))
        self.encoder, self.actions = (
            ObservationEncoder(spaces.observation),
            actions_of(spaces.action),
        )
        self.columns = columns_for(self.encoder, self.actions).with_next_state()
        self.rank, self.network_rate = settings["rank"] or LARGEST_RANK, settings["kernel_rate"]
        self.feedback, self.horizon = settings.get("feedback", "step"), settings.get("horizon")
        kernel = (lambda c: smooth_kernel(len(c))) if code["kernel"] is None else code["kernel"]
        self.kernel = checked_kernel(kernel, self.columns, device).covar_module

        terms = code["terms"].split(",") if isinstance(code["terms"], str) else code["terms"] or []
        terms = terms if isinstance(terms, list | tuple) else [terms]
        self.terms = [_made("term", source) for source in terms]
        self.likelihood = _made("likelihood", code["likelihood"])
        self._checker = likelihood_for(self.likelihood)
        if not self._checker.additive and self.combiner.given:
            raise UserError("a likelihood of your own takes one score an episode, so omit combine")
        if self.feedback in VERDICTS and (self.combiner.given or self.likelihood is not None):
            raise UserError(
                f"the feedback {self.feedback!r} takes no combine, limits or likelihood"
            )
        self.plain_scores = self._checker.additive and self.feedback not in VERDICTS
        self.made_of = [
            *(term.__name__ for term in TERMS),
            *map(_kind, [*self.terms, self.likelihood]),
        ]

    @property
    def origin(self) -> Tensor:
        """States are measured from it, so that an offset costs float32 no digits."""
        return self._origin

    @origin.setter
    def origin(self, values: Tensor) -> None:
        self._origin, self._host_origin = values, values.cpu()

    def settle(self, origin: Tensor, lengths: Sequence[int], time_limit: int | None) -> None:
        """On first sight of episodes. Those of unequal length may grow up to the time limit."""
        longest = max(lengths) if len(set(lengths)) == 1 else max(time_limit or 0, *lengths)
        self.origin, self.short = origin, longest <= SHORT and len(self.columns) <= NARROW

    def check(self, results: Sequence[Scored]) -> None:
        for result in () if self.likelihood is None else results:
            if result.kind != SCORE:
                raise UserError(
                    f"{result.id} is a {result.kind}, which your likelihood cannot take"
                )
        for result in () if self._checker.additive else results:
            if isinstance(result.told, dict):
                raise UserError(
                    f"episode {result.id} has components, which your likelihood cannot take"
                )
            self._checker.check(f"episode {result.id}", result.told)

    def state(self, observation: Any) -> np.ndarray:
        return self.encoder.one(observation) - self._host_origin.numpy()

    def steps(self, episode: Episode) -> Tensor:
        return transitions(episode, self.encoder, self.actions, self._host_origin).to(
            self.origin.device
        )

    def steps_in(self, subjects: Iterable[Subject]) -> list[Tensor]:
        """`steps` of each episode, and of both in a pair."""
        return [self.steps(episode) for subject in subjects for episode in episodes_in(subject)]

    def all_steps(self, episodes: Episodes) -> list[Tensor]:
        """`steps` of each, at once. They are views of one tensor."""
        states = self.encoder(episodes.observations) - self._host_origin.numpy()
        rows = np.arange(len(episodes.actions)) + np.arange(len(episodes)).repeat(episodes.lengths)
        parts = states[rows], self.actions.features(episodes.actions), states[rows + 1]
        steps = torch.from_numpy(np.hstack(parts, dtype=np.float32)).to(self.origin.device)
        return list(steps.split(episodes.lengths.tolist()))

    def checked_steps(self, records: Iterable[Any]) -> list[Tensor]:
        """Of episodes as users hand them in."""
        steps = []
        for index, record in enumerate(records):
            episode = as_episode(index, record, self.spaces.observation)
            checked_states(episode, self.encoder, self.actions)
            steps.append(self.steps(episode))
        return steps

    def component(
        self,
        name: str,
        batch: Sequence[Tensor],
        seed: int,
        kernel_state: Any = None,
        level_two: bool = False,
        judged: bool = False,
    ) -> Component:
        # A GP fits its kernel in place. A plain reward keeps what it has learnt if it begins again.
        kernel = self.kernel if name == PLAIN else deepcopy(self.kernel)
        if kernel_state is not None:
            kernel.load_state_dict(kernel_state)
        gp = EpisodeGP(
            batch,
            self.columns,
            kernel,
            self.rank,
            seed,
            self.terms,
            Verdicts() if judged else self.likelihood,
            self.origin,
            level_two,
        )
        if self.terms:  # so that a faulty one is found before the first payment
            features = gp.design(batch[:2])
            gp.design.credit(batch[:2], 0 * features[:1].mT, features)
        return Component(gp, batch, self.network_rate, seed)


def _made(what: str, source: Any) -> Any:
    """The object itself, one of its class, or either by its name as MODULE:NAME."""
    source = function_of(what, source.strip()) if isinstance(source, str) else source
    with blame(f"cannot make the {what}"):
        return source() if isinstance(source, type) else source


def _kind(source: Any) -> str | None:
    """Without the module, which is __main__ in a script."""
    return (label(source) or "").rpartition(":")[2]
