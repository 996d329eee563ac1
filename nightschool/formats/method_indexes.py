"""The copy on disk of each project's search index. Advice names an index by the digest of its bytes."""

import hashlib
from contextlib import suppress
from pathlib import Path

from nightschool.formats.drafts import replacing

FOLDER = "indexes"


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def read(folder: Path, project: str, digest: str) -> bytes | None:
    """The project's copy, unless it is missing, damaged or another index."""
    with suppress(OSError):
        if digest_of(data := _path(folder, project).read_bytes()) == digest:
            return data
    return None


def write(folder: Path, project: str, data: bytes) -> None:
    with replacing(_path(folder, project)) as file:
        file.write(data)


def remove(folder: Path, project: str) -> None:
    _path(folder, project).unlink(missing_ok=True)


def _path(folder: Path, project: str) -> Path:
    return folder / f"{digest_of(project.encode())[:32]}.npz"
