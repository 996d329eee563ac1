"""Code, paths and messages as terms. Nothing here parses a language, so broken files and any language will do."""

import codecs
import posixpath
import re
import zlib
from collections import Counter
from functools import lru_cache
from itertools import chain

from nightschool.memory.terms import stems

MAX_TEXT = 20_000

_LONGEST_WORD = 80
_WORD = re.compile(r"\w+")
_SEPARATORS = bytes(byte if byte > 127 or _WORD.match(chr(byte)) else 32 for byte in range(256))
_DEFINITION = re.compile(
    rb"\n[ \t]{0,16}(?:(?:async|export|pub|public|static|typedef) ){0,3}"
    rb"(?:def|class|function|func|fn|struct|interface|enum|type|trait|module) (?:\([^)\n]{0,80}\) )?(\w+)"
)
_IMPORT = re.compile(rb"\n[ \t]{0,16}(?:from|import|use|using|require|#include|source) ([^\n]{1,200})")
_TRAILER = re.compile(r"^(?:[\w-]{1,40}-(?:by|id)|cc): .*", re.IGNORECASE | re.MULTILINE)
_TEST_AFFIX = re.compile(r"^(?:tests?_|_+)|[_-](?:tests?|spec)$|(?<=[a-z])Tests?$")
_NAMED_BY_FOLDER = ("__init__", "index", "mod")


def of_file(data: bytes) -> tuple[Counter[int], Counter[int], Counter[int]]:
    """The terms of the contents, those of the names defined, and the modules imported. A binary file has none."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    data = b"" if b"\0" in data else b"\n" + data.removeprefix(codecs.BOM_UTF8)
    imported = set(_words(b" ".join(_IMPORT.findall(data)).lower()))
    return _count(_words(data)), _count(_DEFINITION.findall(data)), Counter(map(zlib.crc32, imported))


def of_path(path: str) -> tuple[Counter[int], Counter[int]]:
    """The terms of the whole path, and those of the file's name."""
    return _count(_words(_encoded(path))), _count(_words(_encoded(_name(path))))


def of_text(text: str) -> Counter[int]:
    """The terms of a task or a commit message, less sign-offs."""
    return _count(_words(_encoded(_TRAILER.sub("", text[:MAX_TEXT]))))


def plain(text: str) -> Counter[int]:
    """Those terms of `of_text` that are stems, which is what an ordinary search engine would look for."""
    return Counter(zlib.crc32(stem.encode()) for stem in stems(_TRAILER.sub("", text[:MAX_TEXT])))


def kin(path: str) -> tuple[int, int]:
    """The file's folder, and the name that others import it by, which a test, a header and a page share with it."""
    module = _TEST_AFFIX.sub("", _name(path)).lower()
    return zlib.crc32(_encoded(posixpath.dirname(path))), zlib.crc32(_encoded(module))


def _name(path: str) -> str:
    folder, name = posixpath.split(path)
    name = name.lstrip(".").partition(".")[0]
    return posixpath.basename(folder) if name in _NAMED_BY_FOLDER else name


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _words(data: bytes) -> list[bytes]:
    return data.translate(_SEPARATORS).split()


def _count(words: list[bytes]) -> Counter[int]:
    return Counter(chain.from_iterable(map(_terms, words)))


@lru_cache(maxsize=1 << 17)
def _terms(word: bytes) -> tuple[int, ...]:
    """An identifier's stems and, if it has several, all of them together: `RetryPolicy` matches `retry_policy` best."""
    if len(word) > _LONGEST_WORD and word.isascii():
        return ()
    parts = stems(word.decode(errors="replace"))
    return tuple(zlib.crc32(part.encode()) for part in ([*parts, " ".join(parts)] if len(parts) > 1 else parts))
