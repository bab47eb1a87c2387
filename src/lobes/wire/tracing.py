"""One OpenTelemetry GenAI span for each request, without content."""

import sys
from collections.abc import Iterable
from typing import Any

from .._util.jsonio import Json
from ..core.cost import Charge, totals

_PROVIDERS = {"bedrock": "aws.bedrock", "mantle": "aws.bedrock", "vertex": "gcp.vertex_ai"}


def start_span(model: str, max_tokens: int, platform: str = "anthropic") -> Any:
    # A program that has not imported OpenTelemetry has no tracer, so the import would be time lost.
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return None
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(platform, "anthropic"),
        "gen_ai.request.model": model,
        "gen_ai.request.max_tokens": max_tokens,
    }
    tracer = trace.get_tracer("lobes")
    return tracer.start_span(f"chat {model}", kind=trace.SpanKind.CLIENT, attributes=attributes)


def end_span(span: Any, message: Json, charges: Iterable[Charge], error: BaseException | None) -> None:
    from opentelemetry.trace import StatusCode

    usage, cost = totals(charges)
    attributes = {
        "gen_ai.response.id": message.get("id"),
        "gen_ai.response.model": message.get("model"),
        "gen_ai.response.finish_reasons": message.get("stop_reason") and [message["stop_reason"]],
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "lobes.cost.usd": None if cost.total is None else float(cost.total),
        "error.type": error and (getattr(error, "type", None) or type(error).__name__),
    }
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})
    if error:
        span.set_status(StatusCode.ERROR)
    span.end()
