"""From a name or a factory to the simulator that suits it."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from gp_rl.envs import TASK_IDS
from gp_rl.envs.designs import DESIGNS
from gp_rl.envs.mujoco_tasks import TASKS
from gp_rl.envs.processes import ProcessEnvs
from gp_rl.envs.simulators import SeparateEnvs, Simulator, VectorEnvs
from gp_rl.errors import UserError, blame
from gp_rl.settings import nearest

EnvSource = str | Callable[[], gym.Env | VectorEnv]


def with_options(source: EnvSource, options: Mapping[str, Any] | None) -> EnvSource:
    """A name is followed by its options as JSON, so that whatever keeps the name keeps them too."""
    if not isinstance(options, Mapping | None):
        raise UserError(f"env_options must be a table of names and values, not {options!r}")
    if not options:
        return source
    if not isinstance(source, str):
        return partial(source, **options)
    name, earlier = _split(source)
    with blame("the env_options of a named environment must be plain values"):
        return f"{name} {json.dumps(earlier | dict(options), sort_keys=True, ensure_ascii=False)}"


def _split(source: str) -> tuple[str, dict[str, Any]]:
    name, brace, rest = source.partition(" {")
    return name, json.loads(brace + rest) if brace else {}


def make_simulator(source: EnvSource, width: int, processes: int = 1) -> Simulator:
    """A simulator for up to `width` episodes at a time. Batched MuJoCo has threads instead of
    `processes`."""
    # A factory may have changed anything, so only an untouched id takes the batched path.
    spec = gym.registry.get(source) if isinstance(source, str) else None
    if spec and spec.entry_point in TASKS and not (spec.kwargs or spec.additional_wrappers):
        from gp_rl.envs.mujoco_batch import MujocoBatch  # other tasks need not load MuJoCo

        return MujocoBatch(str(spec.entry_point), width, spec.max_episode_steps)

    env = make_env(source)
    if isinstance(env, VectorEnv):
        if processes > 1:
            raise UserError("env_processes is for an Env; a VectorEnv shares out its own work")
        return VectorEnvs(env)
    if processes > 1:
        return ProcessEnvs(env, partial(make_env, source), width, processes)
    return SeparateEnvs(env, partial(make_env, source), width)


def make_env(source: EnvSource) -> gym.Env | VectorEnv:
    if not (isinstance(source, str) or callable(source)):
        raise UserError(
            "env must be a Gymnasium id, an Env's class or a function that makes an environment, "
            f"not an object of type {type(source).__name__}"
        )
    with blame("cannot make the environment"):
        env = make_named(source) if isinstance(source, str) else source()
    if not isinstance(env, gym.Env | VectorEnv):
        raise UserError(f"the env function gave {type(env).__name__}, not an Env or a VectorEnv")
    return with_spaces(env)


def make_named(name: str, **options: Any) -> gym.Env:
    """One of ours, a Gymnasium id, MODULE:ID or MODULE:CLASS, perhaps `with_options`."""
    name, stored = _split(name)
    options = stored | options
    if name in DESIGNS:
        return _made(DESIGNS[name], name, options)
    module, _, last = name.rpartition(":")
    found = getattr(import_module(module), last, None) if module else None
    if isinstance(found, type) and issubclass(found, gym.Env) and not _registered_by_user(last):
        return found(**options)
    return gym.make(TASK_IDS.get(name, name), **options)


def _made(design: type[gym.Env], name: str, options: dict[str, Any]) -> gym.Env:
    known = inspect.signature(design).parameters
    for option in sorted(options.keys() - known.keys()):
        raise UserError(f"{name!r} has no option {option!r}{nearest(option, known)}")
    if lacking := [n for n, p in known.items() if p.default is p.empty and n not in options]:
        raise UserError(
            f"{name!r} needs {' and '.join(lacking)}, as --env-option NAME=VALUE or in env_options"
        )
    return design(**options)


def _registered_by_user(name: str) -> bool:
    """Then the id wins, with its time limit. A class called Pendulum must not yield Gymnasium's."""
    specs = (spec for spec in gym.registry.values() if (spec.namespace, spec.name) == (None, name))
    return any(not str(spec.entry_point).startswith("gymnasium.") for spec in specs)


def with_spaces(env: gym.Env | VectorEnv) -> gym.Env | VectorEnv:
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    for name in (f"{prefix}observation_space", f"{prefix}action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise UserError(f"{type(env).__name__} needs `{name}`, a space from gymnasium.spaces")
    return env
