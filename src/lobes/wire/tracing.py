"""OpenTelemetry spans in the GenAI conventions. They hold no content unless the environment asks for it."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from .._util.jsonio import Json, encode
from ..core.cost import Charge, totals
from ..errors import ApprovalRequired

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_PROVIDERS = {"bedrock": "aws.bedrock", "mantle": "aws.bedrock", "vertex": "gcp.vertex_ai"}
_SESSION = "lobes.session"


def is_tracing() -> bool:
    # A program that has not imported OpenTelemetry has no tracer, so the import would be time lost.
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def start_span(model: str, max_tokens: int, platform: str = "anthropic") -> Any:
    """The span of one request, or `None`."""
    if not is_tracing():
        return None
    from opentelemetry.trace import SpanKind

    attributes = {
        "gen_ai.provider.name": _PROVIDERS.get(platform, "anthropic"),
        "gen_ai.request.model": model,
        "gen_ai.request.max_tokens": max_tokens,
    }
    return _start("chat", model, attributes, None, kind=SpanKind.CLIENT)


@contextlib.contextmanager
def agent_span(name: str, session: str | None, stored: str | None = None) -> Iterator[Any]:
    """Around one call of an agent. `stored` is a `trace_parent` from another process, whose trace it continues."""
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    parent, links = context.get_current(), []
    if stored:
        earlier = TraceContextTextMapPropagator().extract({"traceparent": stored}, parent)
        if trace.get_current_span().get_span_context().is_valid:
            links = [trace.Link(trace.get_current_span(earlier).get_span_context())]
        else:
            parent = earlier
    parent = context.set_value(_SESSION, session, parent) if session else parent
    attributes = {"gen_ai.provider.name": "anthropic", "gen_ai.agent.name": name}
    with _current(_start("invoke_agent", name, attributes, parent, links=links), parent) as span:
        yield span


def tool_span(name: str, call_id: str) -> contextlib.AbstractContextManager[Any]:
    if not is_tracing():
        return contextlib.nullcontext()
    attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id, "gen_ai.tool.type": "function"}
    return _current(_start("execute_tool", name, attributes, None), None)


def trace_parent() -> str | None:
    """The current span in the W3C form, to be stored with work that another process will do."""
    if not is_tracing():
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    TraceContextTextMapPropagator().inject(carrier := dict[str, str]())
    return carrier.get("traceparent")


def add_content(span: Any, name: str, value: Any) -> None:
    if span and os.environ.get(CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event"):
        span.set_attribute(name, value if isinstance(value, str) else encode(value).decode())


def mark_failed(span: Any, kind: str) -> None:
    """Only the kind of error is given, since its text may quote a prompt or a reply."""
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _start(operation: str, name: str, attributes: Json, parent: Any, **options: Any) -> Any:
    from opentelemetry import context, trace

    if session := context.get_value(_SESSION, parent):
        attributes["gen_ai.conversation.id"] = session
    attributes["gen_ai.operation.name"] = operation
    return trace.get_tracer("lobes").start_span(f"{operation} {name}", parent, attributes=attributes, **options)


@contextlib.contextmanager
def _current(span: Any, parent: Any) -> Iterator[Any]:
    from opentelemetry import context, trace

    token = context.attach(trace.set_span_in_context(span, parent))
    try:
        yield span
    except ApprovalRequired:  # Waiting is no failure.
        raise
    except BaseException as error:
        mark_failed(span, type(error).__name__)
        raise
    finally:
        context.detach(token)
        span.end()


def end_span(span: Any, message: Json, charges: Iterable[Charge], error: BaseException | None) -> None:
    usage, cost = totals(charges)
    attributes = {
        "gen_ai.response.id": message.get("id"),
        "gen_ai.response.model": message.get("model"),
        "gen_ai.response.finish_reasons": message.get("stop_reason") and [message["stop_reason"]],
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "lobes.cost.usd": None if cost.total is None else float(cost.total),
    }
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})
    if error:
        mark_failed(span, getattr(error, "type", None) or type(error).__name__)
    span.end()
