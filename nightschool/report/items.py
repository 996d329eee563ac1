"""The entries of the report's two lists, and the commands that they offer."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nightschool.models.report_lists import Rows

LISTED = 20  # of each kind
AT_FIRST_SIGHT = 3

_QUOTE_LENGTH = 240


@dataclass(frozen=True)
class Item:
    """`subject`, `project` and `quote` are users' text. `commands` are shell lines, by what each does."""

    title: str
    subject: str | None
    project: str | None
    evidence: str
    quote: str | None = None
    commands: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Group:
    """The first items of one kind, how many there are in all, and the command that lists the rest."""

    kind: str
    items: list[Item]
    total: int
    listing: str
    urgent: bool = False

    @classmethod
    def of(cls, kind: str, rows: Rows, item: Callable[[Any], Item], listing: str, *, urgent: bool = False) -> "Group":
        return cls(kind, [item(row) for row in rows.first], rows.total, listing, urgent)


def clipped(text: str, length: int = _QUOTE_LENGTH) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def command(words: str, *arguments: object, **options: object) -> str:
    """A line for bash or zsh that passes every argument exactly, whatever it holds. An option of None is left out."""
    given = [str(argument) for argument in arguments]
    flags = [part for name, value in options.items() if value is not None for part in (f"--{name}", str(value))]
    parts = [*flags, "--", *given] if any(one.startswith("-") for one in given) else [*given, *flags]
    return " ".join(["nightschool", words, *map(_quoted, parts)])


def _quoted(word: str) -> str:
    # A page would fold a newline or a run of spaces, and hide a control character, so those are spelt as bytes.
    if word.isprintable() and "  " not in word:
        return f"'{word}'" if word.startswith("=") and shlex.quote(word) == word else shlex.quote(word)
    return f"$'{re.sub(r'(?<= ) |[^ ]', _spelt, word)}'"


def _spelt(found: re.Match[str]) -> str:
    letter = found[0]
    is_safe = letter.isprintable() and letter not in " '\\!"
    return letter if is_safe else "".join(f"\\x{byte:02x}" for byte in letter.encode())
