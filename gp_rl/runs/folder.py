"""Writing and reading a run folder. docs/runs.md describes the format."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from gp_rl.errors import UserError

FORMAT_VERSION = 1
CONFIG, METRICS, POLICY = "config.json", "metrics.jsonl", "policy.safetensors"
BEST_POLICY, AGENT = "best.safetensors", "agent.safetensors"
LEDGER, LOCK = "ledger.sqlite", "trainer.lock"
LOADERS = {"train": "Trainer.load", "reps": "OnlineREPS.load or BatchREPS.load"}

Metrics = dict[str, Any]
PathLike = str | os.PathLike[str]


def label(source: Any) -> str | None:
    """A name for an environment, a reward or a kernel. Nothing is imported from it."""
    if source is None or isinstance(source, str):
        return source
    named = source if hasattr(source, "__qualname__") else type(source)
    return f"{named.__module__}:{named.__qualname__}"


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()  # a reward function may change the working directory

    def check_unused(self) -> None:
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            raise self._in_use()

    def _in_use(self) -> UserError:
        return UserError(f"{self.path} already exists and is not an empty folder; choose another")

    def create(self, config: dict[str, Any], prepare: Callable[[], None] = lambda: None) -> None:
        """The config comes after `prepare`, so a folder that has one has the rest."""
        self.check_unused()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # Of two trainers that get this far at once, only one can create the file.
            (self.path / METRICS).touch(exist_ok=False)
            (self.path / LOCK).touch()
        except FileExistsError:
            raise self._in_use() from None
        except OSError as error:
            raise UserError(f"cannot write to {self.path}: {error.strerror}") from error
        prepare()
        self.write_config(config)

    def write_config(self, config: dict[str, Any]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **config}, indent=2)
        self.replace(CONFIG, f"{text}\n".encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For one trainer at a time. SQLite's lock is portable, and dies with its process."""
        with closing(sqlite3.connect(self.path / LOCK, 0, isolation_level=None)) as lock:
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.Error as error:
                busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
                cause = "another trainer is running on it" if busy else error
                raise UserError(f"cannot train in {self.path}: {cause}") from error
            yield

    def save_policy(self, state: dict[str, Tensor], name: str = POLICY) -> None:
        tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
        metadata = {"format_version": str(FORMAT_VERSION)}
        self.replace(name, safetensors.torch.save(tensors, metadata))

    def log(self, metrics: dict[str, Any], durable: bool = False) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")
            if durable:
                file.flush()
                os.fsync(file.fileno())

    def replace_log(self, metrics: list[dict[str, Any]]) -> None:
        self.replace(METRICS, "".join(json.dumps(row) + "\n" for row in metrics).encode())

    def replace(self, name: str, content: bytes) -> None:
        """Readers see the old file or the new one, never a part."""
        target = self.path / name
        partial = target.with_name(f".{target.name}.partial")
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            partial.unlink(missing_ok=True)  # on a full disk, the ledger needs the room
            raise OSError(error.errno, error.strerror, str(target)) from error
        partial.replace(target)

    def config(self) -> dict[str, Any]:
        config = self._parse(self._read(CONFIG), CONFIG)
        version = config.pop("format_version", None)
        if version != FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format version {version!r}; "
                f"this release of gp_rl reads version {FORMAT_VERSION}"
            )
        return config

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

    def env_id(self) -> str:
        if (name := self.config().get("env_id")) is None:
            raise UserError(f"{self.path} did not make its environment from an id; pass it as env")
        return name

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

    def policy(self, name: str = POLICY) -> dict[str, Tensor]:
        try:
            return safetensors.torch.load(self._read(name))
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
