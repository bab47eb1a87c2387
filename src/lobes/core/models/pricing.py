"""From the usage that the API reports to dollars."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal, localcontext
from typing import Any, NamedTuple

from ..cost import EXACT, ZERO, Charge, Cost, Price, Usage
from . import Model, find

PER_TOKEN = Decimal("0.000001")
WEB_SEARCH = Decimal("0.01")
BATCH = Decimal("0.5")
REGIONAL = Decimal("1.1")
FAST = Decimal(2)
CONTAINER_HOUR = Decimal("0.05")
LEAST_CONTAINER_SECONDS = 300

_PRICED_SERVER_TOOLS = {"web_search_requests", "web_fetch_requests", "tool_search_requests"}  # The last two are free.


class Terms(NamedTuple):
    """What shapes a bill and is not in the reply."""

    price: Price | None = None
    """The caller's own price, in place of the table's."""
    hour_cache: bool = False
    """The lifetime of cache writes whose lifetime the reply does not give."""
    regional: bool = False
    batch: bool = False
    fast: bool = False
    """Whether fast mode was asked for. A reply that names its speed is priced by that."""
    premium: Decimal = REGIONAL
    """The factor on a `regional` request."""


LIST_PRICE = Terms()


def charges_for(model: str, reported: Mapping[str, Any] | None, terms: Terms = LIST_PRICE) -> list[Charge]:
    """Price the `usage` object of one reply from `model`: one charge for each iteration."""
    reported = reported or {}
    factor = PER_TOKEN
    if terms.regional or reported.get("inference_geo") == "us":
        factor = EXACT.multiply(factor, terms.premium)
    if (speed == "fast") if (speed := reported.get("speed")) else terms.fast:
        factor = EXACT.multiply(factor, FAST)
    batch = terms.batch or reported.get("service_tier") == "batch"
    server_tools = reported.get("server_tool_use") or {}
    unpriced_tool = server_tools and any(
        count and name not in _PRICED_SERVER_TOOLS for name, count in server_tools.items()
    )
    charges: list[Charge] = []
    # The top level leaves out compaction, advisors and declined fallback hops; the iterations hold everything.
    for step in reported.get("iterations") or (reported,):
        first = not charges
        written = step.get("cache_creation_input_tokens") or 0
        split = step.get("cache_creation") or {}
        short, long = split.get("ephemeral_5m_input_tokens") or 0, split.get("ephemeral_1h_input_tokens") or 0
        unsplit = max(0, written - short - long)
        usage = Usage(
            step.get("input_tokens") or 0,
            step.get("output_tokens") or 0,
            step.get("cache_read_input_tokens") or 0,
            short if terms.hour_cache else short + unsplit,
            long + unsplit if terms.hour_cache else long,
            (server_tools.get("web_search_requests") or 0) if first else 0,
            int(first),
        )
        counted = step.get("input_tokens") is not None and step.get("output_tokens") is not None and not unpriced_tool
        if short + long > written and step.get("cache_creation_input_tokens") is not None:
            counted = False  # The parts are more than their whole, so one of them is wrong.
        name = step.get("model") or model
        price = (terms.price if name == model else None) or list_price(find(name), usage.prompt_tokens)
        charges.append(_charge(name, usage, price, factor, batch, counted))
    return charges


def list_price(model: Model, prompt_tokens: int) -> Price | None:
    if model.long_prompt_above is not None and prompt_tokens > model.long_prompt_above:
        return model.long_prompt_price
    return model.price


def _charge(model: str, usage: Usage, price: Price | None, factor: Decimal, batch: bool, counted: bool) -> Charge:
    with localcontext(EXACT):
        tools = WEB_SEARCH * usage.web_searches
        if price is None:
            return Charge(model, usage, Cost(tools=tools, complete=False), tools)
        if batch:
            factor *= BATCH
        read = write = cache_saved = ZERO
        for tokens, rate, is_read in (
            (usage.cache_read_tokens, price.cache_read, True),
            (usage.cache_write_5m_tokens, price.cache_write_5m, False),
            (usage.cache_write_1h_tokens, price.cache_write_1h, False),
        ):
            if tokens and rate is None:
                counted = False
            elif tokens and rate is not None:
                amount = tokens * rate * factor
                read, write = (read + amount, write) if is_read else (read, write + amount)
                cache_saved += tokens * price.input * factor - amount
        input, output = usage.input_tokens * price.input * factor, usage.output_tokens * price.output * factor
        tokens_cost = input + output + read + write
        batch_saved = tokens_cost / BATCH - tokens_cost if batch else ZERO
        cost = Cost(input, output, read, write, tools, counted)
        return Charge(model, usage, cost, tokens_cost + tools, cache_saved, batch_saved)


def container_time(seconds: float) -> Decimal:
    """What running code for this long costs once the month's free hours are used up, which no reply tells."""
    with localcontext(EXACT):
        return (CONTAINER_HOUR * max(LEAST_CONTAINER_SECONDS, int(seconds)) / 3600).quantize(PER_TOKEN)


def unfinished(charge: Charge) -> Charge:
    """The charge of an attempt that broke off, and so may have used more than it reported."""
    return charge._replace(cost=replace(charge.cost, complete=False))


def worst_case(model: Model, prompt_tokens: int, max_tokens: int, terms: Terms, cached: bool) -> Decimal | None:
    """The most that a request can cost, server tools aside. `None` where the price is unknown."""
    price = terms.price or list_price(model, prompt_tokens)
    if price is None:
        return None
    write = (price.cache_write_1h if terms.hour_cache else price.cache_write_5m) if cached else None
    with localcontext(EXACT):
        amount = (prompt_tokens * max(price.input, write or ZERO) + max_tokens * price.output) * PER_TOKEN
        return (
            amount
            * (terms.premium if terms.regional else 1)
            * (FAST if terms.fast else 1)
            * (BATCH if terms.batch else 1)
        )
