"""What a run is set up with, checked, and the parts that learn, as they are at first."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from gp_rl.compute.devices import resolve_device
from gp_rl.envs.making import make_simulator
from gp_rl.envs.rollout import most_steps
from gp_rl.envs.slot import EnvSlot, StoredEnv
from gp_rl.envs.spaces import ObservationEncoder, actions_of
from gp_rl.episodes import COMPARISON, SCORE
from gp_rl.errors import UserError, look_up
from gp_rl.nets.layers import seeded
from gp_rl.pg.agent.losses import ALGORITHMS
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.agent.update import Agent
from gp_rl.pg.config import AUTO, BATCH_STEPS, PAID, Plan, configure
from gp_rl.pg.methods import METHODS
from gp_rl.pg.methods.base import Context, Estimator
from gp_rl.pg.methods.sandbox import Sandbox
from gp_rl.pg.rounds import PLANNED, STAGE, Stage, in_rounds
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.import_guard import check_working_directory
from gp_rl.rewards.labels import entry_of
from gp_rl.runs.folder import Metrics
from gp_rl.runs.user_code import UserCode
from gp_rl.seeds import Stream, derive_seeds
from gp_rl.settings import function_of

MASKED = "masked"  # in config.json


class Learner(NamedTuple):
    agent: Agent
    method: Estimator


class Setup:
    def __init__(self, env: Any, code: UserCode, settings: dict[str, Any], stage: Stage) -> None:
        plan, self.scoring, self.learning, surrogate = configure(settings)
        self.method = method = look_up("method", plan.method, METHODS)
        self.plan, self.stage = plan, stage
        if plan.batch_steps:
            self.check_remembers("takes batch_steps")
        elif method.remembers and not {"episodes", "batch_steps"} & settings.keys():
            plan = replace(plan, batch_steps=BATCH_STEPS)
        self.masked = False  # whether the environment has been seen to give action masks
        if plan.rounds:
            self.check_remembers("pays in rounds")
            plan = in_rounds(plan, stage)
        self.plan, self.code = replace(plan, paid=paid_per_iteration(plan, method)), code
        selector = method.default_selector if surrogate.selector is None else surrogate.selector
        self.surrogate = replace(surrogate, selector=selector)
        self.refusal_of_scores = refusal_of_scores(plan, method)
        if self.scoring.asynchronous:
            self.check_remembers("uses late scores")
        for name in ("acquisition", "terms", "likelihood"):
            if code.sources[name] is not None:
                self.check_remembers(f"takes {name}")
        self.has_scorer = code.has("reward")
        if code.sources["combine"] is not None and not self.has_scorer:
            raise UserError("the environment's own reward has no components to combine")
        self._check_verdicts_and_limits()

        if plan.env_processes > 1:
            check_working_directory()
        make = partial(make_simulator, width=plan.episodes, processes=plan.env_processes)
        self.slot = EnvSlot(env, make)
        if not isinstance(env, StoredEnv):
            self.slot.check(own_reward=not self.has_scorer)
        self.sandbox = Sandbox(lambda: self.slot.env, self.plan)
        self.encoder = ObservationEncoder(self.slot.spaces.observation)
        widths = pairwise([self.encoder.size, *self.learning.hidden])
        self.device = resolve_device(plan.device, sum(map(math.prod, widths)))

    def check_remembers(self, what: str) -> None:
        if not self.method.remembers:
            raise UserError(f"only 'posterior' {what}, not {self.plan.method!r}")

    def _check_verdicts_and_limits(self) -> None:
        plan, kind = self.plan, self.plan.asks_for
        if plan.clip_steps and kind != COMPARISON:
            raise UserError("clip_steps is for the feedback 'comparison'")
        if kind == COMPARISON and plan.episodes < 2:
            raise UserError("a comparison needs at least 2 episodes an iteration")
        for what in ["limits"] * bool(plan.limits) + [f"the feedback {kind!r}"] * (kind != SCORE):
            self.check_remembers(f"takes {what}")
            if not self.has_scorer:
                raise UserError(f'for {what}, give a reward: a function, or "external"')

    def config(self) -> dict[str, Any]:
        """For a new run folder."""
        groups = self.plan, self.scoring, self.learning, self.surrogate
        settings = {name: value for group in groups for name, value in asdict(group).items()}
        sources = entry_of("env", self.slot.source) | self.code.changes({})
        spaces = self.slot.spaces.to_json()
        return self.updated({"command": "train", **sources, "spaces": spaces, "settings": settings})

    def updated(self, config: dict[str, Any]) -> dict[str, Any]:
        """`config` with what may change while a run goes on."""
        settings = config["settings"] | {name: getattr(self.plan, name) for name in PLANNED}
        config = config | {"settings": settings} | ({MASKED: True} if self.masked else {})
        return config | ({STAGE: self.stage._asdict()} if any(self.stage) else {})

    def batch_size(self, earlier: Sequence[Metrics]) -> int:
        """The episodes of the iteration after the `earlier` ones, by the length of the last's."""
        plan = self.plan
        if not (plan.batch_steps and earlier):
            return plan.episodes
        before = earlier[-2]["env_steps"] if len(earlier) > 1 else 0
        length = (earlier[-1]["env_steps"] - before) / earlier[-1]["episodes"]
        # More than usual only make up for episodes that end before their time.
        limit = most_steps(plan.horizon, self.slot.env.time_limit) or length
        count = min(plan.batch_steps / length, plan.episodes * min(limit / length, 2))
        paid = plan.paid if isinstance(plan.paid, int) else 1
        return max(round(count), plan.episodes // 4, paid, min(plan.episodes, 2))

    def seed(self, stream: Stream, iteration: int = 0) -> int:
        return derive_seeds(self.plan.seed, stream, iteration)[0]

    def combiner(self) -> Combiner:
        return Combiner(self.code["combine"], self.refusal_of_scores, self.plan.limits)

    def new_agent(self) -> Agent:
        factory = (
            None if self.code["policy"] is None else function_of("policy", self.code["policy"])
        )
        actions, algorithm = actions_of(self.slot.spaces.action), ALGORITHMS[self.plan.algo]
        with seeded(self.seed(Stream.AGENT)):
            policy = Policy(self.encoder, actions, self.learning, factory).to(self.device)
            return Agent(policy, algorithm, self.learning, self.method.critic_clocks)

    def new_method(self, policy: Any) -> Estimator:
        settings = self.plan, self.learning, self.surrogate
        with seeded(self.seed(Stream.ESTIMATOR)):
            return self.method(
                Context(
                    self.code,
                    self.slot.spaces,
                    *settings,
                    self.device,
                    self.sandbox,
                    policy,
                )
            )

    def new_learner(self) -> Learner:
        if self.code["acquisition"] is not None:
            function_of("acquisition", self.code["acquisition"])
        self.combiner()
        agent = self.new_agent()
        return Learner(agent, self.new_method(agent.policy))


def paid_per_iteration(plan: Plan, method: type[Estimator]) -> int | str:
    if isinstance(plan.paid, int) and plan.paid > plan.episodes:
        raise UserError(f"cannot pay for {plan.paid} of {plan.episodes} episodes")
    if method.paces_itself:
        return plan.paid or AUTO
    if plan.paid == AUTO:
        raise UserError(f"paid={AUTO!r} needs the method 'posterior', not {plan.method!r}")
    if not method.pays_for_all:
        return plan.paid or min(PAID, plan.episodes)
    if plan.paid not in (None, plan.episodes):
        warnings.warn(
            f"method {plan.method!r} pays for all {plan.episodes} episodes of an iteration, "
            f"not {plan.paid}; lower `episodes` to pay for fewer",
            stacklevel=4,
        )
    return plan.episodes


def refusal_of_scores(plan: Plan, method: type[Estimator]) -> str | None:
    """Why the method cannot use scores. If the plan asks for them, that is an error now."""
    if method.takes_scores:
        return None
    reason = (
        f"the method {plan.method!r} needs a reward for each step; "
        "'posterior' and 'full' take one score an episode"
    )
    if plan.feedback == "episode":
        raise UserError(reason)
    return reason
