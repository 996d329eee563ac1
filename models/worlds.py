from collections.abc import Generator
from typing import Any

from nightschool.models import events
from nightschool.models.store import Store


def export(store: Store, project: str | None, agent: str | None) -> Generator[dict[str, Any]]:
    return events.export(store, "failures", project, agent)
