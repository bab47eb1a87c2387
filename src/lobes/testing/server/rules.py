"""The API's rules on a request's settings: version, betas, and what its model can do."""

from collections.abc import Iterator

from ...core.models import EFFORTS, Model, find
from .script import Rejection, Request, invalid
from .settings import Settings
from .tool_rules import check_tools

OLD_VERSION, NEW_VERSION = "2023-06-01", "2026-10-21"
BINDING_BETA = "thinking-binding-controls-2026-08-01"
INLINE_TOOLS_BETA = "inline-tools-2026-09-15"
TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
COMPACTION_BETA = "compact-2026-09-04"
LONG_OUTPUT_BETA, LONG_OUTPUT = "output-300k-2026-03-24", 300_000
FIELD_BETAS = {
    "compaction": (COMPACTION_BETA,),
    "context_management": ("context-management-2025-06-27", "compact-2026-01-12"),
    "fallbacks": ("server-side-fallback-2026-07-01",),
    "output_format": ("structured-outputs-2025-11-13",),
    "resumption": ("resumption-2026-10-08",),
    "thread": ("message-threads-2026-08-12",),
}
MESSAGE_BETAS = {
    "clear_at": ("mid-conversation-system-clear-at-2026-08-21",),
    "output_config": (
        "mid-conversation-output-config-2026-07-01",
        "per-turn-control-2026-07-01",
    ),  # Claude Code's name.
}


def model_for(name: str, settings: Settings) -> Model:
    model = find(name)
    if not (model.known or settings.unknown_models) or (model.status == "retired" and not settings.retired_models):
        raise Rejection(404, f"model: {name}")
    return model


def check_betas(request: Request) -> None:
    for path, betas in _beta_features(request):
        if not any(beta in request.betas for beta in betas):
            raise invalid(f"{path}: Extra inputs are not permitted")


def _beta_features(request: Request) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each use of a beta feature, with the betas of which it needs one."""
    yield from ((name, betas) for name, betas in FIELD_BETAS.items() if request.get(name))
    if "block_binding" in request.get("thinking", ()):
        yield f"thinking.{request['thinking']['type']}.block_binding", (BINDING_BETA,)
    for i, message in enumerate(request["messages"]):
        yield from ((f"messages.{i}.{name}", betas) for name, betas in MESSAGE_BETAS.items() if name in message)
        content = message.get("content")
        for j, block in enumerate(content if isinstance(content, list) else ()):
            if block["type"] == "compaction":
                betas = (COMPACTION_BETA,) if block.get("signature") else (COMPACTION_BETA, "compact-2026-01-12")
            elif block["type"] in ("tool_addition", "tool_removal"):
                by_value = block["tool"]["type"] == "tool_definition"
                betas = (INLINE_TOOLS_BETA,) if by_value else (INLINE_TOOLS_BETA, TOOL_CHANGES_BETA)
            else:
                continue
            yield f"messages.{i}.content.{j}.{block['type']}", betas


def check_settings(request: Request, model: Model) -> None:
    for name in ("temperature", "top_p", "top_k"):
        if name in request and request.version == NEW_VERSION:
            raise invalid(f"`{name}` is not supported in API version {NEW_VERSION}")
        if name in request and model.known and not model.sampling:
            raise invalid(f"`{name}` is deprecated for this model.")
    if request.get("compaction") and request.get("context_management"):
        raise invalid("compaction: cannot be combined with `context_management`")
    if request.custom_id:
        for name in ("stream", "speed", "thread"):
            if request.get(name):
                raise invalid(f"{name}: not supported in a batch")
        if request["max_tokens"] == 0:
            raise invalid("max_tokens: must be at least 1 in a batch")
    budget = request.get("thinking", {}).get("budget_tokens")
    interleaved = "interleaved-thinking-2025-05-14" in request.betas
    if budget and not interleaved and budget >= request.get("max_tokens", budget + 1):
        raise invalid("`max_tokens` must be greater than `thinking.budget_tokens`.")
    if budget and request.forces_tool:
        raise invalid("Thinking may not be enabled when tool_choice forces tool use.")
    check_tools(request)
    if model.known:
        _check_abilities(request, model)


def _check_abilities(request: Request, model: Model) -> None:
    most = LONG_OUTPUT if request.custom_id and LONG_OUTPUT_BETA in request.betas else model.max_output
    if most and request.get("max_tokens", 0) > most:
        raise invalid(
            f"max_tokens: {request['max_tokens']} > {most}, "
            f"which is the maximum allowed number of output tokens for {model.id}"
        )
    mode, effort = request.get("thinking", {}).get("type"), request.get("output_config", {}).get("effort")
    if mode and mode not in model.thinking and (mode != "disabled" or model.thinks_by_default):
        raise invalid(f'"thinking.type.{mode}" is not supported for this model.')
    if effort and not model.efforts:
        raise invalid("This model does not support the effort parameter.")
    if effort and effort not in model.efforts:
        levels = ", ".join(sorted(model.efforts))
        raise invalid(f"This model does not support effort level '{effort}'. Supported levels: {levels}.")
    highest = model.max_effort_without_thinking
    if mode in ("disabled", "between_tools") and effort and highest and EFFORTS.index(effort) > EFFORTS.index(highest):
        raise invalid(f"output_config.effort '{effort}' is not supported when thinking is {mode} on this model.")
    if request.forces_tool and not model.forced_tools:
        raise invalid('tool_choice: type "tool" and "any" are not supported for this model.')
    if request.get("compaction") and not model.compaction:
        raise invalid("compaction: not supported for this model.")
