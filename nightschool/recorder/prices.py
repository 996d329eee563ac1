"""What a call cost, from an amount or from its tokens. The user's own prices are applied later, by the store."""

import operator
import re
from contextlib import suppress
from decimal import Decimal, localcontext
from typing import Any

from nightschool.formats.budgets import EXACT, Amount, checked_usd
from nightschool.formats.text import identifier
from nightschool.recorder.containment import contained
from nightschool.recorder.courier import importing

MAX_TOKENS = 10**12

_PROVIDER_AND_MODEL = re.compile(r"([\w-]+)[:/](.+)")
# Where to look for a bare name that the price list does not tie to a provider: embedding models, and Bedrock's ids.
_LIKELY_PROVIDERS = ("openai", "aws")


def cost(
    usd: Amount | None, model: str | None, input_tokens: int, output_tokens: int, cached_tokens: int
) -> tuple[Decimal | None, dict[str, Any]]:
    """The amount, or None if it cannot be priced, and what else the ledger keeps. Bad input raises ValueError."""
    if usd is None and model is None:
        raise ValueError("give the cost as usd=, or as model= with its token counts")
    details: dict[str, Any] = {} if model is None else {"model": identifier(model)}
    given = {"input_tokens": input_tokens, "output_tokens": output_tokens, "cached_tokens": cached_tokens}
    tokens = {name: _checked_tokens(count, name) for name, count in given.items() if count}
    if tokens.get("cached_tokens", 0) > tokens.get("input_tokens", 0):
        raise ValueError("cached_tokens is above input_tokens, which must include the cached ones")
    if usd is not None:
        return checked_usd(usd, "usd"), details | tokens
    if not tokens:  # The provider reported no usage, which does not make the call free.
        return None, details
    tokens = dict.fromkeys(given, 0) | tokens
    return _list_price(details["model"], **tokens), details | tokens | {"by_tokens": True}


def _checked_tokens(count: Any, name: str) -> int:
    with suppress(TypeError):
        whole = int(count) if isinstance(count, float) and count.is_integer() else operator.index(count)
        if 0 <= whole <= MAX_TOKENS:
            return whole
    raise ValueError(f"{name} must be a whole number from 0 to {MAX_TOKENS:,}, not {count!r:.40}")


def _list_price(model: str, input_tokens: int, output_tokens: int, cached_tokens: int) -> Decimal | None:
    with contained(), localcontext(EXACT):
        with importing:
            import genai_prices.data
        usage = genai_prices.Usage(
            input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached_tokens
        )
        for provider, name in _readings(model):
            with suppress(LookupError):
                found = genai_prices.calc_price(usage, name, provider_id=provider)
                # A model that is billed by the second or the character comes to nothing in tokens, yet is not free.
                billed_otherwise = not found.total_price and found.model_price != genai_prices.types.ModelPrice()
                return None if billed_otherwise else checked_usd(found.total_price, "the price")
    return None


def _readings(model: str) -> list[tuple[str | None, str]]:
    """The providers and names that `model` could mean, best first. Frameworks write openai/gpt-4o or openai:gpt-4o."""
    named = _PROVIDER_AND_MODEL.fullmatch(model)
    readings: list[tuple[str | None, str]] = [(named[1], named[2])] if named else []
    return readings + [(provider, model) for provider in (None, *_LIKELY_PROVIDERS)]
