"""The errors of guarded worlds. A denial is a verdict, not an error."""

from nightschool.exceptions import NightschoolError, Refusal


class WorldError(NightschoolError, ValueError):
    """A world is declared wrongly, or a call asks for something that cannot be done."""


class RuleParseError(WorldError):
    """A rule does not parse from its first character to its last."""


class WorldUnavailable(Refusal):
    """The store gave no answer in time, so the agent must not act."""


class Undecidable(WorldError):
    """A rule has no answer for these values. Its guard fails, with this message as the reason."""
