"""Turning users' names and free text into something that is safe to store."""

import hashlib
import re
from collections.abc import Callable

MAX_NAME = 200
MAX_TEXT = 8_000

_LONGEST_SECRET = 4_000

# Postgres text can hold neither NUL nor a lone surrogate, and the unit separator ends a field in the spool.
_UNSTORABLE = re.compile("[\x00\x1f\ud800-\udfff]")

_SECRET_WORD = (
    r"(?:password|passwd|passphrase|pwd|secret|token|(?:api|access|secret|private|account)[ _-]?key"
    r"|credentials?|signature|session[_-]?id|(?-i:_PASS|_KEY))"
)
_KEY_BLOCK = r"[A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
# A command is quoted as a line of shell or, by Python's subprocess, as a list of strings.
_NEXT_ARGUMENT = r"(?:[ \t]{1,4}|['\"], ?['\"])"
_ARGUMENT = r"""(?!['"](?:, ?['"]|\]))(?:\\?"[^"\n]{1,2000}"|'[^'\n]{1,2000}'|(?:(?!['"](?:[\s\]]|, ?['"]|\Z))\S)+)"""
# What a short option means depends on the program: after mkdir or ssh, -p is no password.
_PASSWORD_OPTIONS = {
    "(?:mysql|mariadb)[a-z-]{0,12}": "-p",
    f"sshpass|mongo[a-z]{{0,7}}|(?:docker|podman|registry|az|oc){_NEXT_ARGUMENT}login": f"-p{_NEXT_ARGUMENT}?+",
    "redis-cli": f"-a{_NEXT_ARGUMENT}",
    "sqlcmd": f"-P{_NEXT_ARGUMENT}?+",
    "curl": f"(?:-[A-Za-z]{{0,5}}[uU]{_NEXT_ARGUMENT}|-[uU]|--(?:proxy-)?user(?:=|{_NEXT_ARGUMENT}))",
}
_COMMAND_SECRETS = r"\b({}){}".format(
    "|".join(rf"(?:{name})\b(?:.|\\\n){{0,500}}?(?<=[\s'\"]){option}" for name, option in _PASSWORD_OPTIONS.items()),
    _ARGUMENT,
)
# Each repeat is bounded or starts at a word's edge, so that masking takes time in proportion to the text.
_SECRETS = re.compile(
    rf"-----BEGIN {_KEY_BLOCK}.*?(?:-----END {_KEY_BLOCK}|\Z)"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+|(?<=/api/webhooks/)[\w/-]+|(?<=/bot)\d{6,12}:[\w-]{30,}"
    r"|(?<![\w-])(?:eyJ[\w-]{8,}\.[\w-]{4,}\.[\w-]*"
    r"|(?:sk|rk|pk)[-_](?=[\w-]{0,40}[\dA-Z]|[\w-]{0,12}[a-z]{20})[\w-]{16,}"
    r"|(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|gsk_|whsec_|AIza|ya29\.)[\w-]{10,}"
    r"|(?:(?:hf|npm|pnu|pnb|r8|lsv2_[a-z]{2})_|(?:xai|pplx|nvapi|tvly|pypi)-)[A-Za-z\d]{20}[\w-]*"
    r"|SG\.[\w-]{16,}\.[\w-]{16,}"
    r"|A[KS]IA[A-Z\d]{16})",
    re.DOTALL,
)
_LABELLED_SECRETS = re.compile(
    r"(?P<url>://[^\s/:@]{0,200}:)(?:[^\s/]{1,500}|(?!\d{1,5}/)[^\s@]{1,500})(?=@)"
    r"|(?P<header>\b(?:authorization|cookie)\\?[\"']?\s{0,4}[:=]\s{0,4}\\?[\"']?)[^\r\n\"']+"
    r"|(?P<bearer>\bbearer\s)(?=[a-z]{0,20}[\d._-]|[a-z]{20})[\w.~+/=-]{8,}"
    r"|(?P<query>[?&](?:key|sig)=)[^\s&\"']+"
    rf"|(?P<option>--(?!no-)(?:[a-z-]{{1,30}}-)?(?:{_SECRET_WORD}|pass){_NEXT_ARGUMENT})(?!-){_ARGUMENT}"
    # A parser's "unexpected token: }" names no secret, but "invalid token: " before a long value may.
    r"|(?P<field>(?!(?:(?<=unexpected )|(?<=invalid ))token:\s*+\S{0,11}(?!\S))"
    rf"{_SECRET_WORD}(?: provided)?\\?[\"']?\s{{0,4}}[:=]\s{{0,4}})"
    r"(?:\\?\"[^\"\n]{0,2000}\"|'[^'\n]{0,2000}'|[^\s,;&]+)",
    re.IGNORECASE,
)
# A validation error quotes the data that it rejected, which for a tool are its arguments.
_REJECTED_INPUT = re.compile(r"(?<=input_value=)[^\n]{0,400}?(?=, input_type=)")
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+(?:@|%40)(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,}")
_CARD = re.compile(r"(?<![\w-])(?<!\d\.)[2-6]\d{3}(?:\d{9,15}|([ -])\d{4,6}\1\d{4,5}(?:\1\d{4})?)(?!\w)")
_PHONE = re.compile(
    r"(?<![\w.+-])(?:\+[1-9](?:[ ().-]{0,2}\d){7,14}"
    r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
    r"|0\d{2,4} \d{3,4} ?\d{3,4})(?![\w-])"
)


def mask(text: str) -> str:
    """Replace credentials, email addresses, card numbers and phone numbers with a word that says which it was."""
    text = _SECRETS.sub("<secret>", _REJECTED_INPUT.sub("<input>", text))
    text = _LABELLED_SECRETS.sub(lambda found: f"{found[found.lastindex or 0]}<secret>", text)
    text = re.sub(_COMMAND_SECRETS, r"\1<secret>", text)
    text = _EMAIL.sub("<email>", text)
    text = _CARD.sub(lambda found: "<card>" if _passes_luhn(found[0]) else found[0], text)
    return _PHONE.sub("<phone>", text)


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def free_text(value: object, scrub: Callable[[str], str] | None = None) -> str:
    """Scrub, mask and shorten a message. Masking precedes the last cut, which could otherwise split a secret."""
    text = str(value)
    if len(text) > 4 * MAX_TEXT:
        text = _whole_ends(text, 2 * MAX_TEXT)
    return _ends(_escaped(mask(scrub(text) if scrub else text)), MAX_TEXT)


def _whole_ends(text: str, length: int) -> str:
    """The head and the tail, without any piece of a secret that the cut would make unrecognisable."""
    head, tail = text[:length], text[-length:]
    head = head[:-_LONGEST_SECRET] + head[-_LONGEST_SECRET:].rpartition(" ")[0]
    if (marker := re.search(f"-----(BEGIN|END) {_KEY_BLOCK}", tail)) and marker[1] == "END":
        return f"{head} ... <secret>{tail[marker.end() :]}"
    return f"{head} ... {tail[:_LONGEST_SECRET].partition(' ')[2]}{tail[_LONGEST_SECRET:]}"


def _ends(text: str, limit: int) -> str:
    # A traceback names its cause last, so the middle is what goes.
    return text if len(text) <= limit else f"{text[: limit // 2 - 3]} ... {text[-(limit // 2 - 2) :]}"


def _escaped(text: str) -> str:
    return _UNSTORABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def identifier(value: object) -> str:
    """Keep a name as given. One that Postgres could not store or index becomes a stable, distinct stand-in."""
    name = _escaped(str(value))
    if len(name) <= MAX_NAME:
        return name
    return f"{name[: MAX_NAME - 33]}~{hashlib.sha256(name.encode()).hexdigest()[:32]}"


def checked_action(action: object) -> str:
    """Return a tool's name, or raise ValueError. Advice is looked up by this name, so no stand-in would do."""
    if not isinstance(action, str) or not 0 < len(action) <= MAX_NAME or _UNSTORABLE.search(action):
        raise ValueError(f"a tool's name must be 1 to {MAX_NAME} characters of text, with no NUL, U+001F or surrogate")
    return action


def printable(value: object) -> str:
    """Text on one line, with control characters spelt out so that they cannot drive a terminal or break a table."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(value))
