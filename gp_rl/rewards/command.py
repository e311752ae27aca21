"""A program as the scorer: a folder for each call, the episode in a file, the score on stdout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from io import BufferedReader
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from gp_rl.episodes import Subject
from gp_rl.errors import UserError
from gp_rl.rewards.episode_files import to_bytes, to_json
from gp_rl.rewards.processes import end_tree

FILES = {"{file}": "episode.npz", "{json}": "episode.json"}
SHELL = re.compile(r"\|&?|&&?|\|\||;|[\d&]?>.*|<.*")
KEPT = 2**19  # bytes from each end of stdout, and of stderr
QUOTED = 500  # characters of stderr in a failure's reason
LINGER = 2.0  # seconds for which a program left in the background may hold the output open


@dataclass(frozen=True)
class Command:
    """A scorer that runs a program, without a shell. Its last line of output is the result.

    Args:
        text: the command. `{file}` stands for the episode's .npz file, and `{json}` for its JSON.
        directory: what its relative paths start from; by default, the present one.
        calls: where each call's working folder is kept. A run with a folder sets it.

    Example:
        >>> solver = gp_rl.Command("sh -c 'wc -c < {json}'")
        >>> solver(gp_rl.Episode("a", np.zeros((2, 1)), np.ones((1, 1)), False))
        98
    """

    text: str
    directory: str = field(default_factory=os.getcwd)
    calls: Path | None = None

    @cached_property
    def words(self) -> list[str]:
        """With paths made absolute, since the program starts in another folder."""
        if not isinstance(self.text, str):
            raise UserError(f"the command must be one text, not {self.text!r}")
        try:
            # A backslash is part of a path on Windows.
            words = shlex.split(self.text.replace("\\", "\\\\") if os.name == "nt" else self.text)
        except ValueError as error:
            raise UserError(f"cannot read the command {self.text!r}: {error}") from error
        bare = re.sub(r"""'[^']*'|"(\\.|[^"\\])*"|\\.""", "_", self.text).split()
        for word in filter(SHELL.fullmatch, bare):
            raise UserError(
                f"the command runs without a shell, so {word!r} would be passed on as it is; "
                "put it into a script, or write: sh -c '...'"
            )
        if not any(mark in word for mark in FILES for word in words):
            raise UserError(f"the command {self.text!r} needs {{file}} or {{json}} for the episode")
        program, *arguments = words
        local = Path(self.directory, program)
        is_path = Path(program).name != program or (not shutil.which(program) and local.is_file())
        return [str(local) if is_path else program, *map(self._anchored, arguments)]

    def _anchored(self, word: str) -> str:
        """A path is a word with a dot that exists, or one whose folder does; also after a `=`."""
        path = re.sub(r"^[\w.-]+=", "", word)
        flag = word[: len(word) - len(path)]
        if path.startswith(f"~{os.sep}"):
            return flag + str(Path(path).expanduser())
        folder = os.path.dirname(path)  # noqa: PTH120 (Path would drop a leading ./)
        if (folder or "." in path) and os.path.lexists(Path(self.directory, folder or path)):
            return flag + os.path.join(self.directory, path)  # noqa: PTH118 (and a trailing slash)
        return word

    def check(self, here: bool = True) -> None:
        """Before the first payment. `here` says that it will run on this machine."""
        program = self.words[0]
        if not here:
            return
        if not Path(self.directory).is_dir():
            raise UserError(
                f"the command was given in {self.directory}, which is not there; give it again"
            )
        if not shutil.which(program):
            cause = "is not executable" if Path(program).is_file() else "was not found"
            raise UserError(f"the command's program {program!r} {cause}")

    def __call__(self, subject: Subject) -> Any:
        with self._working_folder(subject.id) as folder:
            code, output, errors = _run(self._prepared(subject, folder), folder)
        lines = output.strip().splitlines()
        if code or not lines:
            cause = f"exit code {code}" if code > 0 else f"signal {-code}" if code else "no output"
            said = f": {' '.join(errors[-QUOTED:].split())}" if errors.strip() else ""
            raise UserError(f"the command failed on episode {subject.id} with {cause}{said}")
        with suppress(ValueError, RecursionError):
            return json.loads(lines[-1])
        return lines[-1].strip()

    @contextmanager
    def _working_folder(self, name: str) -> Iterator[Path]:
        if self.calls is None:
            with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                yield Path(folder)
            return
        name = re.sub(r"[^\w-]", "_", name)
        for number in count(1):
            with suppress(FileExistsError):
                (path := self.calls / (name + f".{number}" * (number > 1))).mkdir(parents=True)
                break
        yield path

    def _prepared(self, subject: Subject, folder: Path) -> list[str]:
        """Writes the files that the command names, and returns its words."""
        words = self.words
        for mark, name in FILES.items():
            if any(mark in word for word in words):
                is_json = name.endswith(".json")
                (folder / name).write_bytes(
                    to_json(subject).encode() if is_json else to_bytes(subject)
                )
                # A word with spaces may be a script, in which only the plain name needs no quotes.
                words = [
                    word.replace(mark, name if " " in word else str(folder.absolute() / name))
                    for word in words
                ]
        # A plain word may name a folder or a module, or be a keyword. A link serves either case.
        for stem in re.findall(r"(?m)^(?:[\w-]+=)?(\w[\w-]*)[\w.]*$", "\n".join(self.words[1:])):
            for target in (Path(self.directory, name) for name in (stem, f"{stem}.py")):
                with suppress(OSError):
                    if target.exists():
                        (folder / target.name).symlink_to(target)
        return words


def scorer_of(reward: Any, command: str | None) -> Any:
    if not (reward is None or command is None):
        raise UserError("give a reward or a command, not both")
    return reward if command is None else Command(command)


def _run(words: list[str], folder: Path) -> tuple[int, str, str]:
    """The exit code, and the ends of stdout and stderr."""
    pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(words, cwd=folder, env=os.environ | {"PWD": str(folder)}, **pipes)
    streams: Any = (process.stdout, folder / "stdout.txt"), (process.stderr, folder / "stderr.txt")
    try:
        output, errors = (_Recorder(*stream) for stream in streams)
        code = process.wait()
    except BaseException:  # Ctrl-C
        with suppress(psutil.Error):
            end_tree((process.pid, psutil.Process(process.pid).create_time()))
        process.wait()
        raise
    return code, output.end(), errors.end()


class _Recorder:
    """Writes a stream's beginning as it comes, so that a time-out leaves that, and then its end."""

    def __init__(self, stream: BufferedReader, path: Path) -> None:
        self._last = b""
        self._thread = threading.Thread(target=self._record, args=(stream, path), daemon=True)
        self._thread.start()

    def _record(self, stream: BufferedReader, path: Path) -> None:
        size = 0
        with stream:
            while chunk := stream.read1(KEPT):
                self._last = (self._last + chunk)[-KEPT:]
                _append(path, chunk[: max(KEPT - size, 0)])
                size += len(chunk)
        if (rest := size - KEPT) > 0:
            gap = f"\n[{rest - KEPT:,} bytes left out]\n" * (rest > KEPT)
            _append(path, gap.encode() + self._last[-rest:])

    def end(self) -> str:
        self._thread.join(LINGER)
        return self._last.decode("utf-8-sig", "replace")


def _append(path: Path, content: bytes) -> None:
    if content:
        with suppress(OSError), path.open("ab") as file:  # a full disk must not lose the score
            file.write(content)
