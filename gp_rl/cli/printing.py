"""Printing text that came from a run folder, a solver or a user."""

import io
import sys


def print_text(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may lack a path's letters
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    sys.stdout.write(text)


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would act on."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
