"""JSON as it goes on the wire and into storage: compact UTF-8, with no lone surrogate."""

import json
from typing import Any, TypeAlias

from pydantic_core import PydanticSerializationError, from_json, to_json

Json: TypeAlias = dict[str, Any]


def clean(value: Any) -> Any:
    """A deep copy of JSON data in which each lone surrogate is U+FFFD. The API refuses a history that holds one."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {clean(key): clean(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean(item) for item in value]
    return value


def encode(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="strings")
    except (PydanticSerializationError, UnicodeEncodeError):
        return to_json(clean(value), inf_nan_mode="strings")


def decode(data: bytes | str) -> Any:
    """Raises `ValueError` for anything but JSON."""
    try:
        return from_json(data, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        if "surrogate" not in str(error) and "hex escape" not in str(error):
            raise
    try:
        return clean(json.loads(data))
    except RecursionError:
        raise ValueError("nested too deeply") from None
