"""Checking a command line from the manual against the real commands, without running it."""

import re
import shlex
from itertools import product, takewhile

import click

from nightschool.cli.root import root
from nightschool.flows.catalog import FLOWS

_COMMAND = re.compile(r"^\s*(?:\$ )?(?:\w+=\S+ )*(?:uv run )?nightschool (.+)", re.MULTILINE)
_PLACEHOLDER = re.compile(r"[A-Z][A-Z_:=]*")


def commands_in(text):
    """What follows `nightschool` on each line that calls it, up to any comment, pipe or redirection."""
    lines = _COMMAND.findall(text.replace("\\\n", " "))
    return [list(takewhile(lambda word: word not in (">", "|", "&&"), shlex.split(one, True))) for one in lines]


def is_synopsis(words):
    return any(_PLACEHOLDER.fullmatch(word) or re.search(r"[\[|]|\.\.\.$", word) for word in words)


def check(words, *, whole):
    """Raise unless every reading parses: with what is in brackets, and with each of `a|b`.

    A sentence may name a command without its arguments. Only a `whole` line must have those that are required.
    """
    for reading in product(*(re.sub(r"[\[\]]|\.\.\.$", "", word).split("|") for word in words)):
        _check([word for word in reading if word], whole)


def _check(words, whole):
    command, context = root, click.Context(root, **root.context_settings)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        _, command, words = command.resolve_command(context, words)
        context = click.Context(command, context)
    values, extra, _ = command.make_parser(context).parse_args(words)
    if extra:
        raise click.UsageError(f"too many arguments: {extra}")
    for parameter in command.params:
        value = values.get(parameter.name)
        given = [one for one in (value if isinstance(value, list | tuple) else [value]) if isinstance(one, str)]
        if whole and parameter.required and not given and not values.get("help"):
            raise click.MissingParameter(param=parameter)
        kind = click.Choice(list(FLOWS)) if parameter.name == "flow" else parameter.type
        for one in given:
            if not (_PLACEHOLDER.fullmatch(one) or isinstance(kind, click.Path | click.File)):
                kind.convert(one, parameter, context)
