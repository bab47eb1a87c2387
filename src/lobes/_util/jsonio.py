"""JSON as it goes on the wire and into storage: compact UTF-8, with no lone surrogate."""

import json
from collections.abc import Iterable
from typing import Any, TypeAlias

from pydantic_core import PydanticSerializationError, from_json, to_json

Json: TypeAlias = dict[str, Any]

MAX_NESTING = 150
"""For data from outside. `decode` stops at 200 levels, and a record wraps the data in some of its own."""
_NESTED = (dict, list)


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
        return from_json(json.dumps(clean(json.loads(data))), allow_inf_nan=False)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def is_deeper(value: Any, levels: int = MAX_NESTING) -> bool:
    """Whether an object or a list, itself the first level, goes past so many."""
    level: Iterable[Any] = [value]
    for _ in range(levels):
        inner = {
            id(item): item
            for each in level
            for item in (each.values() if isinstance(each, dict) else each)
            if isinstance(item, _NESTED)
        }
        if not inner:
            return False
        level = inner.values()
    return True
