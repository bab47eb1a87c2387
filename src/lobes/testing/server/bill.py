"""What the API would charge. It shares the price table with the library, and none of its arithmetic."""

from decimal import Decimal

from ...core.models import find
from .script import Json

MILLION = 1_000_000
BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")


def dollars(message: Json, usage: Json) -> Decimal:
    """A model with no price is free, and so are most refusals that come before any output."""
    model_id, category = message["model"], (message["stop_details"] or {}).get("category")
    if message["stop_reason"] == "refusal" and not message["content"] and category not in BILLED_REFUSALS:
        return Decimal()
    total = sum(
        (_tokens(step.get("model") or model_id, step) for step in usage.get("iterations") or [usage]), Decimal()
    )
    for key, value, factor in (
        ("service_tier", "batch", "0.5"),
        ("inference_geo", "us", "1.1"),
        ("speed", "fast", "2"),
    ):
        if usage.get(key) == value:
            total *= Decimal(factor)
    return total + Decimal((usage.get("server_tool_use") or {}).get("web_search_requests") or 0) / 100


def _tokens(model_id: str, usage: Json) -> Decimal:
    model = find(model_id)
    fresh, output, read, written = (
        usage.get(f"{name}_tokens") or 0 for name in ("input", "output", "cache_read_input", "cache_creation_input")
    )
    hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
    long = model.long_prompt_above is not None and fresh + read + written > model.long_prompt_above
    price = model.long_prompt_price if long else model.price
    if price is None:
        return Decimal()
    counts = (fresh, output, read, max(0, written - hour), hour)
    rates = (price.input, price.output, price.cache_read, price.cache_write_5m, price.cache_write_1h)
    return (
        sum((count * Decimal(rate or 0) for count, rate in zip(counts, rates, strict=True) if count), Decimal())
        / MILLION
    )
