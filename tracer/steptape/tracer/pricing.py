"""What a call cost: by the user's own rates, or else by genai-prices' list, which is loaded on first use."""

import logging
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from steptape.tracer.conversation import Usage
from steptape.tracer.formats.usage import anthropic_usage
from steptape.tracer.formats.values import label, mapping

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

log = logging.getLogger(__name__)

_MAX_NAME_CHARS = 256
_DATE_SUFFIX = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")
_UPSTREAM_NAMES = {"moonshot": "moonshotai", "zhipu": "zhipuai"}
_EXTRACTORS = {
    "openai-chat": ("openai", "chat"),
    "openai-responses": ("openai", "responses"),
    "anthropic-messages": ("anthropic", "anthropic"),
    "gemini": ("google", "gemini"),
}
_EXTRA_COUNTS = ("audio_tokens", "image_tokens", "web_search_requests", "ephemeral_1h_input_tokens")
_BILLED_APART = ("advisor_message", "compaction")
"""Anthropic's iterations whose tokens the top-level counts leave out."""


class Rates(Struct, frozen=True):
    """USD per million tokens. Cached tokens cost as much as input unless their rates are given."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class _Listing(Struct, frozen=True):
    """A model's list prices at one time, with the token rates worked out for each size of input.

    genai-prices' own sum checks the whole listing on each call, and takes about a hundred times as long.
    """

    provider: "Provider"
    prices: "ModelPrice"
    tiers: tuple[tuple[int, Rates], ...]
    """The rates for an input above each number of tokens, largest first."""
    per_request: float

    def charge(self, usage: Usage) -> float | None:
        """None where more tokens are said to be cached than were sent: the list has no price for that."""
        size = usage.input_tokens or 0
        rates = next(rates for start, rates in self.tiers if size > start)
        read = 0 if rates.cache_read is None else usage.cache_read_tokens or 0
        written = 0 if rates.cache_write is None else usage.cache_write_tokens or 0
        return _charge(rates, usage) + self.per_request if read + written <= size else None


class Pricer:
    def __init__(self, overrides: Mapping[str, Rates]) -> None:
        self._overrides = {name.casefold(): rates for name, rates in overrides.items()}
        self._find = lru_cache(1024)(_find_model)
        self._listing = lru_cache(1024)(self._look_up)

    def cost(
        self,
        usage: Usage,
        *,
        model: str | None,
        requested_model: str | None = None,
        provider: str | None,
        at: float,
        api: str | None = None,
        document: Any = None,
    ) -> float | None:
        """USD, or None if the model has no known price. `at` is Unix time, `document` the `Reply`'s."""
        names = [name for name in (model, requested_model) if name and len(name) <= _MAX_NAME_CHARS]
        reported, variant = _reported(document, api) if document else ({}, (None, None))
        cost = self._own_cost(usage, names)
        if cost is None:
            cost = self._list_cost(usage, names, provider, at, api, reported, variant)
        if cost is None or not (iterations := reported.get("iterations")) or type(iterations) is not list:
            return cost
        for iteration in map(mapping, iterations):
            if iteration.get("type") in _BILLED_APART and (counts := anthropic_usage(iteration)):
                other, rest = label(iteration.get("model")), {"usage": iteration | {"iterations": None}}
                facts: dict[str, Any] = {"provider": provider, "at": at, "api": api, "document": rest}
                cost += self.cost(counts, model=other or model, requested_model=requested_model, **facts) or 0
        return cost

    def _own_cost(self, usage: Usage, names: list[str]) -> float | None:
        if not self._overrides:
            return None
        for name in (*names, *(_DATE_SUFFIX.sub("", name) for name in names)):
            if rates := self._overrides.get(name.casefold()):
                return _charge(rates, usage)
        return None

    def _list_cost(
        self,
        usage: Usage,
        names: list[str],
        provider: str | None,
        at: float,
        api: str | None,
        reported: dict[str, Any],
        variant: tuple[str | None, str | None],
    ) -> float | None:
        for name in names:
            if name.lower() not in names[0].lower():  # a new snapshot's name holds that of its model
                break
            if listing := self._listing(provider, name, int(at // 60), variant):
                itemised = (
                    _itemised_cost(listing, usage, api, reported)
                    if reported and _has_extras(reported)
                    else None
                )
                return listing.charge(usage) if itemised is None else itemised
        return None

    def _look_up(
        self, provider: str | None, name: str, minute: int, variant: tuple[str | None, str | None]
    ) -> _Listing | None:
        """Prices change by date and by time of day, but never within a minute."""
        if not (found := self._find(provider, name)):
            return None
        seller, model = found
        context = {key: value for key, value in zip(("service_tier", "speed"), variant, strict=True) if value}
        is_own_model = bool(context) and any(model is own for own in seller.models)
        prices = model.get_prices(datetime.fromtimestamp(minute * 60, UTC), context if is_own_model else None)
        return _Listing(seller, prices, _tiers(prices), (_rate(prices.requests_kcount, 0) or 0) / 1000)


def provider_for(priced_as: str | None, url: str, name: str, path: str = "") -> str | None:
    """The id of the provider whose prices an upstream has, or None to go by each model's name.

    A router, such as Hugging Face's, names the provider at the start of the request's `path`.
    """
    if not priced_as:
        return _by_url(url.rstrip("/") + path) or _by_id(name)
    found = _by_url(priced_as if "://" in priced_as else f"https://{priced_as}{path}")
    if not found and not re.search(r"[.:/]", priced_as):
        found = _by_id(priced_as)
    if not found:
        log.warning(
            "upstreams.%s.priced_as: no price list for %r, so prices go by model name", name, priced_as
        )
    return found


def _providers() -> "list[Provider]":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers


def _by_url(url: str) -> str | None:
    return next((each.id for each in _providers() if re.match(each.api_pattern, url.lower())), None)


def _by_id(name: str) -> str | None:
    from genai_prices.data_snapshot import find_provider_by_id

    found = find_provider_by_id(_providers(), _UPSTREAM_NAMES.get(name.lower(), name))
    return found.id if found else None


def _find_model(provider: str | None, name: str) -> "tuple[Provider, ModelInfo] | None":
    """As genai-prices finds it, but past its caches, which keep every name that they are ever asked for."""
    providers, name = _providers(), name.lower()
    for seller in providers:
        if seller.id == provider if provider else seller.model_match and seller.model_match.is_match(name):
            model = seller.find_model(name, all_providers=providers)
            return (seller, model) if model else None
    return None


def _charge(rates: Rates, usage: Usage) -> float:
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    return (
        max((usage.input_tokens or 0) - read - written, 0) * rates.input
        + read * (rates.input if rates.cache_read is None else rates.cache_read)
        + written * (rates.input if rates.cache_write is None else rates.cache_write)
        + (usage.output_tokens or 0) * rates.output
    ) / 1e6


def _tiers(prices: "ModelPrice") -> tuple[tuple[int, Rates], ...]:
    listed = (prices.input_mtok, prices.output_mtok, prices.cache_read_mtok, prices.cache_write_mtok)
    starts = {-1, *(tier.start for price in listed for tier in getattr(price, "tiers", ()))}
    tiers = []
    for start in sorted(starts, reverse=True):
        plain, output, read, written = (_rate(price, start + 1) for price in listed)
        tiers.append((start, Rates(plain or 0, output or 0, read, written)))
    return tuple(tiers)


def _rate(price: Any, input_tokens: int) -> float | None:
    from genai_prices.types import calc_unit_price

    return None if price is None else float(calc_unit_price(price, 1, input_tokens, per=1))


def _reported(document: Any, api: str | None) -> tuple[dict[str, Any], tuple[str | None, str | None]]:
    """The reply's usage, with the service tier and the speed that it says it was served at."""
    reported = mapping(mapping(document).get("usageMetadata" if api == "gemini" else "usage"))
    tier = label(mapping(document).get("service_tier")) or label(reported.get("serviceTier"))
    speed = label(reported.get("speed"))
    return reported, (tier and tier[:32].lower(), speed and speed[:32])


def _has_extras(reported: dict[str, Any]) -> bool:
    """Whether the reported usage has something that can be priced apart, such as audio or a search."""
    for key, value in reported.items():
        if not value or type(value) is int:
            if value and key in ("num_search_queries", "citation_tokens"):
                return True
        elif type(value) is dict:
            if key == "tool_calls_details" or any(value.get(name) for name in _EXTRA_COUNTS):
                return True
        elif type(value) is list and any(mapping(entry).get("modality", "TEXT") != "TEXT" for entry in value):
            return True
    return False


def _itemised_cost(
    listing: _Listing, usage: Usage, api: str | None, reported: dict[str, Any]
) -> float | None:
    """genai-prices' own sum over all that was reported, or None if the figures do not add up."""
    counts = {
        "input_tokens": usage.input_tokens or 0,
        "output_tokens": usage.output_tokens or 0,
        "cache_read_tokens": usage.cache_read_tokens or 0,
        "cache_write_tokens": usage.cache_write_tokens or 0,
    }
    for seller, flavor in _extractors(listing.provider, api):
        try:
            _, found = seller.extract_usage({"usage": reported, "usageMetadata": reported}, api_flavor=flavor)
            return float(listing.prices.calc_price(vars(found) | counts)["total_price"])
        except (ValueError, TypeError, AttributeError, ArithmeticError):
            continue
    return None


def _extractors(seller: "Provider", api: str | None) -> "list[tuple[Provider, str]]":
    """The seller's own readings of usage, then those of the API's inventor."""
    inventor, flavor = _EXTRACTORS.get(api or "", ("openai", "images"))
    sellers = [seller, *(each for each in _providers() if each.id == inventor)]
    return [(each, name) for each in sellers for name in (flavor, "default")]
