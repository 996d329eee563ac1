"""A published world model: the change that each action is expected to make to the state."""

from typing import Literal, TypedDict

KIND = "world_model"
FORMAT = 1
BACKEND = "builtin"
BASELINE = "do_nothing"

Stage = Literal["cold", "warm", "trained"]
STAGES: tuple[Stage, ...] = ("cold", "warm", "trained")


class Effect(TypedDict):
    """`change = bias + slopes @ state + after[previous]`, plus `first` while the state's depth is 0."""

    count: int
    success_rate: float | None
    mean: list[float]
    bias: list[float]
    slopes: list[list[float]]
    first: list[float]
    after: dict[str, list[float]]


class WorldModel(TypedDict):
    """`model` is "mean", "diagonal", "contextual" or "imported"; "none", with no effects, if none passed the test."""

    format: int
    backend: str
    model: str
    stage: Stage
    n: int
    goal: dict[str, float]
    effects: dict[str, Effect]
