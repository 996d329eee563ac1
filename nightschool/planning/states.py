"""States, goals and the numbers inside slot values.

A state is a frozenset, which hashes once and compares quickly. Its order differs between processes, so whatever can
reach a plan is sorted first.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from nightschool.planning.results import Delta

State = frozenset[tuple[str, str]]
Number = int | Decimal

_NUMBER = re.compile(r"((?:(?<!\w)-)?(?<![0-9])[0-9]{1,15}(?:\.[0-9]{1,12})?(?![0-9]))")
_MOST_NUMBERS = 4


def slots_of(state: State) -> dict[str, str]:
    return dict(sorted(state))


def difference(before: State, after: State) -> Delta:
    gone: Delta = {name: None for name, _ in sorted(before - after)}
    return gone | slots_of(after - before)


def changed(state: State, delta: Mapping[str, str | None]) -> State:
    if not delta:
        return state
    kept = [slot for slot in state if slot[0] not in delta]
    return frozenset(kept + [(name, value) for name, value in delta.items() if value is not None])


@lru_cache(maxsize=1 << 14)
def numbers_in(value: str | None) -> tuple[tuple[str, ...], tuple[Number, ...]]:
    """The text around a value's numbers, and those numbers: "3,4" is ("", ",", "") and (3, 4)."""
    parts = _NUMBER.split(value or "")
    if len(parts) > 2 * _MOST_NUMBERS + 1:
        return (), ()
    return tuple(parts[::2]), tuple(Decimal(part) if "." in part else int(part) for part in parts[1::2])


def steps_between(value: str | None, other: str | None) -> tuple[Number, ...]:
    """What to add to each number of one value to get the other. Empty if they differ in more than numbers."""
    (text, numbers), (other_text, others) = numbers_in(value), numbers_in(other)
    return tuple(b - a for a, b in zip(numbers, others, strict=True)) if text == other_text else ()


@lru_cache(maxsize=1 << 14)
def stepped(value: str | None, steps: tuple[Number, ...]) -> str | None:
    text, numbers = numbers_in(value)
    if len(numbers) != len(steps):
        return value
    return "".join(f"{t}{number + step}" for t, number, step in zip(text, numbers, steps, strict=False)) + text[-1]


@dataclass(frozen=True, slots=True)
class Goal:
    """The slots that must hold, and the names of those that must be absent."""

    wanted: State
    absent: frozenset[str]

    def __call__(self, state: State) -> bool:
        return self.wanted <= state and not (self.absent and any(name in self.absent for name, _ in state))

    def distance(self, state: State) -> float:
        """A hint for searches: how far each number is from its target, and 1 for any other slot that is wrong."""
        slots = dict(state)
        gaps = [steps_between(slots.get(name), value) or (1,) for name, value in self.wanted - state]
        return math.fsum([abs(float(step)) for gap in gaps for step in gap]) + len(self.absent & slots.keys())


def stage_at(state: State, goals: Sequence[Callable[[State], object]], stage: int = 0) -> int:
    """How many of the goals have been met in order, given that `stage` of them had been before this state."""
    while stage < len(goals) and goals[stage](state):
        stage += 1
    return stage
