"""Amounts of money, and the names of the scopes that have a cap."""

from decimal import Context, Decimal
from typing import Literal

Amount = Decimal | float | str
Level = Literal["task", "agent", "project", "day"]

MAX_USD = 1_000_000_000
MAX_TOKENS = 10**12

# A context of our own, because the host may have lowered the precision of the thread's.
EXACT = Context(prec=40)
_SMALLEST = Decimal("1e-12")


def checked_usd(value: object, name: str) -> Decimal:
    """An amount to 12 decimal places, or ValueError. A float means what it prints as, so 0.1 is exactly ten cents."""
    try:
        usd = Decimal(str(value), EXACT)
        if usd.is_finite() and 0 <= usd <= MAX_USD:
            return Decimal(plain(usd.copy_abs().quantize(_SMALLEST, context=EXACT)))
    except (ArithmeticError, ValueError):
        pass
    raise ValueError(f"{name} must be a number of dollars from 0 to {MAX_USD:,}, not {value!r:.40}")


def plain(usd: Decimal) -> str:
    """Every digit, with no exponent and no trailing zeros."""
    return f"{usd.normalize(EXACT):f}"


def dollars(usd: Decimal) -> str:
    """For people: cents always, and further digits only where there are any."""
    whole, _, fraction = f"{usd.copy_abs().normalize(EXACT):,f}".partition(".")
    return f"{'-' if usd < 0 else ''}${whole}.{fraction:0<2}"


def scope_title(level: str, project: str, name: str) -> str:
    if level == "day":
        return "the day"
    return f"project {project!r}" if level == "project" else f"{level} {name!r} in project {project!r}"
