"""Where one installation keeps its files, and how it finds its store."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Home:
    root: Path
    outside_url: str | None = None

    @classmethod
    def from_environment(cls) -> Self:
        root = os.environ.get("NIGHTSCHOOL_HOME")
        if not root:
            from platformdirs import user_data_dir

            root = user_data_dir("nightschool")
        return cls(Path(root).expanduser().resolve(), os.environ.get("NIGHTSCHOOL_DATABASE_URL", "").strip() or None)

    def environment(self) -> dict[str, str]:
        """The variables that give another process this home."""
        return {"NIGHTSCHOOL_HOME": str(self.root), "NIGHTSCHOOL_DATABASE_URL": self.outside_url or ""}

    def folder(self, name: str = "") -> Path:
        """Return the home or a folder in it, first creating it for its owner alone."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.root / name).mkdir(mode=0o700, exist_ok=True)
        return self.root / name

    @property
    def spool(self) -> Path:
        return self.root / "spool"

    @property
    def advice(self) -> Path:
        return self.root / "advice"

    @property
    def address_file(self) -> Path:
        """Holds the embedded store's address while it runs."""
        return self.root / "store.url"

    def store_url(self) -> str | None:
        """The store's address now. It is None while the embedded store is stopped, and changes when that restarts."""
        try:
            return self.outside_url or self.address_file.read_text()
        except OSError:
            return None
