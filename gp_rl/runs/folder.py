"""Writing and reading a run folder. docs/runs.md describes the format."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from gp_rl.errors import UserError
from gp_rl.rewards.import_guard import forbid_imports_from
from gp_rl.runs.files import partial_of, put_in_place, to_disk, write_partial, write_whole

if TYPE_CHECKING:  # `ask`, `tell` and `status` must not wait for torch
    from torch import Tensor

FORMAT_VERSION = 2
CONFIG, METRICS, POLICY = "config.json", "metrics.jsonl", "policy.safetensors"
BEST_POLICY, AGENT = "best.safetensors", "agent.safetensors"
LEDGER, LOCK = "ledger.sqlite", "trainer.lock"
FIRST_FILES = {METRICS, LEDGER, f"{LEDGER}-journal", AGENT}  # those that come before the config
CALLS = "calls"  # a command's working folders
GLANCE = 0.2  # seconds for which `is_training` in another process may hold the lock
LOADERS = {"train": "Trainer.load", "reps": "OnlineREPS.load or BatchREPS.load"}

Metrics = dict[str, Any]
PathLike = str | os.PathLike[str]


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()  # a reward function may change the working directory

    def check_unused(self) -> None:
        if self.path.exists() and self._leftovers() is None:
            raise UserError(
                f"{self.path} already exists and is not an empty folder; choose another"
            )

    def _leftovers(self) -> list[Path] | None:
        """What a kill left while the folder was being made. None if it holds anything else."""
        if not self.path.is_dir():
            return None
        found, log = set(self.path.iterdir()) - {self.path / LOCK}, self.path / METRICS
        ours = {self.path / name for name in FIRST_FILES}
        ours |= set(map(partial_of, (*ours, self.path / CONFIG)))
        # A run that has lost its config has neither sign, and keeps its files.
        unfinished = partial_of(self.path / CONFIG) in found or (
            log in found and not log.stat().st_size
        )
        return list(found) if not found or (unfinished and found <= ours) else None

    def create(self, config: dict[str, Any], prepare: Callable[[], None] = lambda: None) -> None:
        """The config takes its name after `prepare`, so a folder that has one has the rest."""
        self.check_unused()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / LOCK).touch()
        except OSError as error:
            raise UserError(f"cannot write to {self.path}: {error.strerror}") from error
        with self.locked():
            self.check_unused()  # another trainer may have got this far at the same time
            write_partial(self.path / CONFIG, _config_bytes(config))
            for path in set(self._leftovers() or ()) - {partial_of(self.path / CONFIG)}:
                path.unlink()
            (self.path / METRICS).touch()
            prepare()
            put_in_place(self.path / CONFIG)

    def write_config(self, config: dict[str, Any]) -> None:
        write_whole(self.path / CONFIG, _config_bytes(config))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For one trainer at a time. The lock dies with its process, and survives a copy."""
        lock = FileLock(self.path / LOCK, thread_local=False)
        try:
            lock.acquire(timeout=GLANCE)
        except OSError as error:
            cause = "another trainer is running on it" if isinstance(error, Timeout) else error
            raise UserError(f"cannot train in {self.path}: {cause}") from error
        try:
            yield
        finally:
            lock.release()

    def is_training(self) -> bool:
        try:
            if self.stamp(LOCK):
                with FileLock(self.path / LOCK, blocking=False):
                    pass
        except OSError as error:
            return isinstance(error, Timeout)
        return False

    def save_policy(self, state: dict[str, "Tensor"], name: str = POLICY) -> None:
        from safetensors.torch import save

        # Copies, since safetensors refuses tensors that share their memory.
        tensors = {name: t.to("cpu", copy=True).contiguous() for name, t in state.items()}
        metadata = {"format_version": str(FORMAT_VERSION)}
        write_whole(self.path / name, save(tensors, metadata))

    def log(self, metrics: dict[str, Any], durable: bool = False) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")
            if durable:
                file.flush()
                to_disk(file.fileno())

    def replace_log(self, metrics: list[dict[str, Any]]) -> None:
        text = "".join(json.dumps(row) + "\n" for row in metrics)
        write_whole(self.path / METRICS, text.encode())

    def config(self) -> dict[str, Any]:
        if not self.stamp(CONFIG) and self._leftovers():
            raise UserError(
                f"the run in {self.path} was stopped before it began, and paid for nothing; "
                "start it again with the same folder"
            )
        config = self._parse(self._read(CONFIG), CONFIG)
        version = config.pop("format_version", None)
        if version not in (1, FORMAT_VERSION):
            raise UserError(
                f"{self.path} has format version {version!r}; "
                f"this release of gp_rl reads versions 1 to {FORMAT_VERSION}"
            )
        if version == 1 and config.get("command") == "train":
            with suppress(KeyError, TypeError):  # `config_of` names the damage
                config["settings"]["convolutions"] = False  # its policy takes images flat
        forbid_imports_from(self.path)
        return config

    def forbid_imports_if_run(self) -> None:
        """As reading its config does, for a directory that may be anything."""
        if self.stamp(METRICS):
            with suppress(UserError):
                self.config()

    def config_of(self, command: str) -> dict[str, Any]:
        """The config of a run that `gp-rl COMMAND` or its class wrote."""
        config = self.config()
        if (found := str(config.get("command"))) not in LOADERS:
            raise UserError(f"the config in {self.path} is damaged: its command is {found!r}")
        if found != command:
            raise UserError(f"{self.path} is a `{found}` run; open it with {LOADERS[found]}")
        if not isinstance(config.get("settings"), dict):
            raise UserError(f"the config in {self.path} is damaged: it has no settings")
        return config

    def metrics(self) -> list[dict[str, Any]]:
        *lines, last = self._read(METRICS).split(b"\n")
        # A last line without its end is being written, or was when the process died.
        if last.rstrip().endswith(b"}"):
            lines.append(last)
        return [
            self._parse(line, f"{METRICS}, line {number}")
            for number, line in enumerate(lines, 1)
            if line.strip()
        ]

    def policy(self, name: str = POLICY) -> dict[str, "Tensor"]:
        from safetensors.torch import load

        try:
            return load(self._read(name))
        except SafetensorError as error:
            raise UserError(f"{self.path / name} is damaged: {error}") from error

    def stamp(self, name: str) -> tuple[int, ...]:
        """Changes whenever the file is replaced. Empty if there is none."""
        if not (self.path / name).exists():
            return ()
        status = (self.path / name).stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _read(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except OSError as error:
            raise UserError(f"cannot read {name} in {self.path}: {error.strerror}") from error

    def _parse(self, text: bytes, place: str) -> dict[str, Any]:
        try:
            parsed = json.loads(text)
        except ValueError as error:
            raise UserError(f"{self.path / place} is damaged: {error}") from error
        if not isinstance(parsed, dict):
            raise UserError(f"{self.path / place} is damaged: it is not a JSON object")
        return parsed


def _config_bytes(config: dict[str, Any]) -> bytes:
    return (json.dumps({"format_version": FORMAT_VERSION, **config}, indent=2) + "\n").encode()
