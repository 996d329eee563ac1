"""What a call cost, from an amount or from its tokens. The user's own prices are applied later, by the store."""

import math
import operator
import re
import time
from contextlib import suppress
from decimal import Decimal, localcontext
from functools import lru_cache, partial
from typing import Any

from nightschool.formats.budgets import EXACT, MAX_TOKENS, Amount, checked_usd
from nightschool.formats.text import identifier
from nightschool.recorder.containment import contained
from nightschool.recorder.courier import importing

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


def listed_name(model: str, provider: str | None = None) -> str | None:
    """The name under which the list has this model's price, with its provider if that is known there."""
    names = (f"{provider}:{model}", model) if provider else (model,)
    return next((name for name in names if _list_price(name, 1, 1, 0) is not None), None)


def _checked_tokens(count: Any, name: str) -> int:
    with suppress(TypeError):
        whole = int(count) if isinstance(count, float) and count.is_integer() else operator.index(count)
        if 0 <= whole <= MAX_TOKENS:
            return whole
    raise ValueError(f"{name} must be a whole number from 0 to {MAX_TOKENS:,}, not {count!r:.40}")


def _list_price(model: str, input_tokens: int, output_tokens: int, cached_tokens: int) -> Decimal | None:
    with contained(), localcontext(EXACT):
        # Some prices change with the date or the time of day.
        if tariff := _tariff(model, int(time.time()) // 60):
            return tariff.price(input_tokens, output_tokens, cached_tokens)
    return None


class _Tariff:
    """One model's list price. Below its first tier that is linear in the tokens, so four quotes stand for all.

    A quote from genai-prices takes about as long as a round trip to the store.
    """

    def __init__(self, provider: str | None, name: str) -> None:
        with importing:
            import genai_prices.data
        self._calculate = partial(genai_prices.calc_price, model_ref=name, provider_id=provider)
        self._usage = genai_prices.Usage
        listed = [one for one in vars(self._calculate(self._usage()).model_price).values() if one is not None]
        self._is_free = not listed
        self._linear_below = min((tier.start for one in listed for tier in getattr(one, "tiers", ())), default=math.inf)
        self._fee = self._quote(0, 0, 0)
        self._rates = [self._quote(*one_token) - self._fee for one_token in ((1, 0, 0), (0, 1, 0), (1, 0, 1))]

    def price(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> Decimal | None:
        if input_tokens < self._linear_below:
            counts = input_tokens - cached_tokens, output_tokens, cached_tokens
            usd = sum(map(operator.mul, self._rates, counts), self._fee)
        else:
            usd = self._quote(input_tokens, output_tokens, cached_tokens)
        # A model that is billed by the second or the character comes to nothing in tokens, yet is not free.
        return checked_usd(usd, "the price") if usd or self._is_free else None

    def _quote(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> Decimal:
        usage = self._usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached_tokens)
        return self._calculate(usage).total_price


@lru_cache(maxsize=256)
def _tariff(model: str, minute: int) -> _Tariff | None:
    for provider, name in _readings(model):
        with suppress(LookupError):
            return _Tariff(provider, name)
    return None


def _readings(model: str) -> list[tuple[str | None, str]]:
    """The providers and names that `model` could mean, best first. Frameworks write openai/gpt-4o or openai:gpt-4o."""
    named = _PROVIDER_AND_MODEL.fullmatch(model)
    readings: list[tuple[str | None, str]] = [(named[1], named[2])] if named else []
    return readings + [(provider, model) for provider in (None, *_LIKELY_PROVIDERS)]
