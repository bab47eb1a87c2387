"""The Models API's view of the model table."""

from ...core.models import EFFORTS, Model
from .script import Json


def _supported(**flags: object) -> Json:
    return {name: {"supported": bool(flag)} for name, flag in flags.items()}


def describe(model: Model) -> Json:
    _, line, version = (model.slug or "//").split("/")
    modes = {mode: mode in model.thinking for mode in ("adaptive", "between_tools", "enabled")}
    disabled = "disabled" in model.thinking or not model.thinks_by_default
    return {
        "type": "model",
        "id": model.id,
        "display_name": f"Claude {line.title()} {version[1:]}" if model.known else model.id,
        "line": line or None,
        "created_at": "1970-01-01T00:00:00Z",  # The API's own way to say that the date is unknown.
        "lifecycle": model.status if model.known else "active",
        "deprecated_at": None,
        "retires_at": f"{model.retires}T00:00:00Z" if model.retires else None,
        "max_input_tokens": model.context_window,
        "max_tokens": model.max_output,
        "capabilities": {
            **_supported(batch=True, citations=True, image_input=True, pdf_input=True, structured_outputs=model.strict),
            "effort": {"supported": bool(model.efforts), **_supported(**{e: e in model.efforts for e in EFFORTS})},
            "thinking": {"supported": any(modes.values()), "types": _supported(**modes, disabled=disabled)},
        },
    }
