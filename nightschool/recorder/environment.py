"""What the environment says about a recorder's mode and goal."""

import json
import os
from typing import Literal, cast, get_args

from nightschool.formats.state import checked_goal
from nightschool.recorder.containment import warn_once

Mode = Literal["off", "learn", "shadow", "steer"]


def resolve_mode(argument: object) -> Mode:
    """The environment overrides the argument. A value that is not a mode means off."""
    variables = (os.environ.get(name, "").strip() for name in ("NIGHTSCHOOL_MODE", "AITHER_AGENT_WM"))
    given = next(filter(None, variables), str(argument))
    if (mode := given.strip().lower()) in get_args(Mode):
        return cast(Mode, mode)
    warn_once(f"{given!r} is not a mode, so transitions and tool advice are off; use off, learn, shadow or steer")
    return "off"


def process_goal() -> dict[str, float]:
    try:
        return checked_goal(json.loads(os.environ.get("AITHER_AGENT_WM_GOAL", "").strip() or "{}"))
    except ValueError as error:
        warn_once(f"AITHER_AGENT_WM_GOAL is ignored: {error}")
        return {}
