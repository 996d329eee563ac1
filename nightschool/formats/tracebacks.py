"""Finding the exception in a message: Python tracebacks, chained or grouped, and other languages' stack traces."""

import re
from typing import NamedTuple

_CAUSED_BY = "Caused by: "
_LONGEST_CHAIN = 20

_TYPE_NAME = r"[A-Z]\w{0,80}(?:Error|Exception|Warning|Timeout|Violation|Group)|Exception|StopIteration|[a-z]{3}error"
_PACKAGE = r"(?:[\w$<>]{1,60}\.){0,12}"
_RAISED = rf"{_PACKAGE}({_TYPE_NAME})(?::\s*|\s*\Z|(?=\())"
# Below a traceback's frames, any name is the exception's.
_RAISED_BELOW_FRAMES = rf"{_PACKAGE}([^\W\d]\w{{0,199}})(?::\s*|\s*\Z)"
_PREAMBLE = r'(?:(?i:error):\s*|Uncaught |E {2,}|Exception in thread "[^"\n]{0,100}" ){1,3}'
_HEADER = "Traceback (most recent call last):"
_CHAIN = r"(?m)^(?:The above exception was the direct cause of|During handling of the above exception).*"
_PYTHON_FRAME = r'(?m)^ {0,8}File "[^"\n]{0,500}", line \d+.*(?:\n[ \t].*)*'
_OTHER_FRAME = r"(?m)^[ \t]{1,16}(?:at \S|\.\.\. \d+ (?:more|common)).*"
_GROUP_MARGIN = r"(?m)^ {0,16}(?:\+[-+].*|[|+] )"


class Raised(NamedTuple):
    type: str | None
    message: str


class WithCause:
    """An exception's message, and the first cause that `raise ... from` or an exception group gives it.

    The text is made by `str`, so that the guard around a user's `__str__` covers the cause's too.
    """

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __str__(self) -> str:
        cause = self._error
        for _ in range(_LONGEST_CHAIN):  # A chain can be a loop.
            earlier = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__
            if earlier is None:
                break
            cause = earlier
        return str(self._error) + ("" if cause is self._error else f"\n{_CAUSED_BY}{type(cause).__name__}: {cause}")


def exceptions_in(error_type: str | None, text: str) -> list[Raised]:
    """The exception that a message reports and, if it is a chain, the first cause after it."""
    if "\n" not in text:
        return [_parse(text.strip(), error_type)]
    text = text.replace("\r\n", "\n")
    if "Exception Group Traceback" in text:
        text = re.sub(_GROUP_MARGIN, "", text)
    outer, *causes = re.sub(_OTHER_FRAME, "", text).split(f"\n{_CAUSED_BY}")
    *earlier, last = re.split(_CHAIN, outer)
    chain = [_below_frames(last, error_type)]
    if causes:
        chain.append(_parse(causes[-1].strip(), None, _RAISED_BELOW_FRAMES))
    elif earlier:
        chain.append(_below_frames(earlier[0], None))
    return chain


def _below_frames(section: str, error_type: str | None) -> Raised:
    *above, rest = re.split(_PYTHON_FRAME, section.rpartition(_HEADER)[2])
    if above or _HEADER in section:
        return _parse(rest.strip(), None, _RAISED_BELOW_FRAMES) if rest.strip() else Raised(error_type, "")
    return _parse(section.strip(), error_type)


def _parse(text: str, error_type: str | None, raised: str = _RAISED) -> Raised:
    if preamble := re.match(_PREAMBLE, text):
        text = text[preamble.end() :]
    found = re.match(raised, text)
    if not found or error_type not in (None, found[1]):
        return Raised(error_type, text)
    message = text[found.end() :]
    if as_repr := re.fullmatch(r"\((['\"])(.*)\1\)", message, re.DOTALL):
        message = message[1:-1] if found[1] == "KeyError" else as_repr[2]
    return Raised(found[1], message)
