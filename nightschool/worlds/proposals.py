"""Entities, and a proposal as the guards see it."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from nightschool.worlds.exceptions import Undecidable

_IMMUTABLE = frozenset((str, int, float, bool, type(None)))


class Entity(BaseModel):
    """A thing whose `state` only transitions change."""

    id: str
    type: str
    state: str
    attributes: dict[str, Any] = Field(default_factory=dict)


Finder = Callable[[str], Entity | None]


@dataclass(slots=True)
class Proposal:
    """What is being asked. A predicate that takes a second argument is given this."""

    entity_id: str
    transition: str
    requested_by: str | None
    params: Mapping[str, Any]
    dry_run: bool
    find: Finder

    def related(self, entity_id: str) -> Entity:
        """A copy of another entity. The verdict commits only while that entity is still as it was read here."""
        if (entity := self.find(entity_id)) is None:
            raise Undecidable(f"there is no entity {entity_id!r}")
        return copy_of(entity)

    def copy(self) -> "Proposal":
        return Proposal(
            self.entity_id, self.transition, self.requested_by, detached(self.params), self.dry_run, self.find
        )


def copy_of(entity: Entity) -> Entity:
    if type(entity) is Entity:  # Validating a new one costs half of what copying a model does.
        return Entity(id=entity.id, type=entity.type, state=entity.state, attributes=detached(entity.attributes))
    copy = entity.model_copy()
    copy.attributes = detached(entity.attributes)
    return copy


def detached(value: Any) -> Any:
    """A copy that shares no dict, list or set with the original. Other objects, such as a client, are not copied."""
    if type(value) is dict:
        if _IMMUTABLE.issuperset(map(type, value.values())):
            return value.copy()
        return {key: detached(inner) for key, inner in value.items()}
    if type(value) is list:
        return list(map(detached, value))
    return deepcopy(value) if isinstance(value, dict | list | set) else value
