"""Keeping the private parts of a default out of the store, and still in every version that is served."""

import re
from collections.abc import Callable

from nightschool.formats.prompts import STAND_IN
from nightschool.formats.text import mask

_UNSTORABLE = "[\x00\ud800-\udfff]"
_FIELD = r"\{\w+\}"
_TOKEN = rf"(?s){_FIELD}|\w+|."


def hide(text: str, scrub: Callable[[str], str] | None) -> tuple[str, dict[str, str]]:
    """Put a numbered stand-in wherever `scrub` or masking changes the text. Also return what each one stands for."""
    masked = re.sub(_UNSTORABLE, "", mask(scrub(text) if scrub else text))
    if masked == text:
        return text, {}
    from difflib import SequenceMatcher

    hidden: dict[str, str] = {}

    def shown(part: str) -> str:
        # In "token: {token}" the field is masked like a value, but it is no secret and candidates must keep it.
        if re.fullmatch(_FIELD, part) or not re.search(rf"\w|{_UNSTORABLE}", part):
            return part
        hidden[stand_in := f"<private:{len(hidden) + 1}>"] = part
        return stand_in

    tokens = re.findall(_TOKEN, text)
    parts: list[str] = []
    for change, start, end, _, _ in SequenceMatcher(None, tokens, re.findall(_TOKEN, masked)).get_opcodes():
        part = "".join(tokens[start:end])
        parts += [part] if change == "equal" else map(shown, re.split(f"({_FIELD})", part))
    return "".join(parts), hidden


def restore(text: str, hidden: dict[str, str]) -> str:
    return STAND_IN.sub(lambda found: hidden.get(found[0], found[0]), text)
