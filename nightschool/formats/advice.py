"""Published advice, and the copy of it that agents keep on disk."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from nightschool.formats.drafts import replacing

CACHE_VERSION = 1


class Key(NamedTuple):
    project: str
    kind: str
    name: str


class Advice(NamedTuple):
    """What is served under a key. `tag` is unique across stores and resets; `version` is the number people see."""

    tag: str | None = None
    version: int | None = None
    body: Any = None


NO_ADVICE = Advice()
FROZEN = Advice("frozen")  # No advice, and no falling back on global advice.


def read_cached(folder: Path, key: Key) -> Advice | None:
    """Return the copy on disk, or None if there is no usable one."""
    try:
        copy = json.loads(_path(folder, key).read_bytes())
        return Advice(**copy["advice"]) if copy["version"] == CACHE_VERSION else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def write_cached(folder: Path, key: Key, advice: Advice) -> None:
    with replacing(_path(folder, key)) as file:
        file.write(json.dumps({"version": CACHE_VERSION, "key": key, "advice": advice._asdict()}).encode())


def all_cached(folder: Path) -> dict[Key, Advice]:
    keys = []
    for path in folder.glob("*.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            keys.append(Key(*json.loads(path.read_bytes())["key"]))
    return {key: copy for key in keys if (copy := read_cached(folder, key))}


def remove_cached_except(folder: Path, keys: Iterable[Key]) -> None:
    for path in set(folder.glob("*.json")) - {_path(folder, key) for key in keys}:
        path.unlink(missing_ok=True)


def _path(folder: Path, key: Key) -> Path:
    # A digest, because a name such as "../x" is only a name.
    return folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.json"
