"""One OpenTelemetry GenAI span for each request, without content."""

import sys
from typing import TYPE_CHECKING, Any

from ..cost import totals

if TYPE_CHECKING:
    from .sender import Attempt

_PROVIDERS = {"bedrock": "aws.bedrock", "mantle": "aws.bedrock", "vertex": "gcp.vertex_ai"}


def start_span(attempt: "Attempt", platform: str) -> Any:
    # A program that has not imported OpenTelemetry has no tracer, so the import would be time lost.
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return None
    request = attempt.request
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(platform, "anthropic"),
        "gen_ai.request.model": request.model.id,
        "gen_ai.request.max_tokens": request.max_tokens,
    }
    tracer = trace.get_tracer("lobes")
    return tracer.start_span(f"chat {request.model.id}", kind=trace.SpanKind.CLIENT, attributes=attributes)


def end_span(span: Any, attempt: "Attempt") -> None:
    from opentelemetry.trace import StatusCode

    usage, cost = totals(attempt.charges)
    message, error = attempt.reception.message, attempt.error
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
