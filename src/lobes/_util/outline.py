"""Checking that JSON from outside has the fields that lobes reads, before any of them is used.

An outline is a type or a union of types; a `range` of whole numbers; `[outline]` for a list; `{"name": outline}` for an
object, where "name?" may be absent and "name??" may be null too; or a function that gives the outline for a value.
"""

from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any, TypeAlias

Outline: TypeAlias = type | UnionType | range | list[Any] | dict[str, Any] | Callable[[Any], Any]

_MAX_COUNT = 2**53
COUNT = range(_MAX_COUNT)
_TYPES = (type, UnionType)


def check(value: Any, outline: Outline, what: str) -> None:
    """Raises `ValueError`, which names the field and never quotes a value."""
    if (path := misfit(value, outline)) is not None:
        raise ValueError(f"{what} has no valid {'.'.join(path)!r}" if path else f"{what} is of the wrong type")


def misfit(value: Any, outline: Outline) -> tuple[str, ...] | None:
    """The path of the first field that does not fit."""
    if isinstance(outline, dict):
        if not isinstance(value, dict):
            return ()
        for key, inner in outline.items():
            name = key.rstrip("?")
            if (found := value.get(name)) is None and (key.endswith("??") or (name != key and name not in value)):
                continue
            if type(found) is inner or (type(found) is int and inner is COUNT and 0 <= found < _MAX_COUNT):
                continue
            if (path := misfit(found, inner)) is not None:
                return name, *path
        return None
    if isinstance(outline, range):
        return None if type(value) is int and value in outline else ()
    if isinstance(outline, list):
        if not isinstance(value, list):
            return ()
        for item in value:
            if (path := misfit(item, outline[0])) is not None:
                return path
        return None
    if isinstance(outline, _TYPES):
        return None if isinstance(value, outline) else ()
    return misfit(value, outline(value))


def tagged(tag: str, kinds: Mapping[str, dict[str, Any]], shared: dict[str, Any] | None = None) -> Outline:
    """An object whose other fields depend on the text in its field `tag`. Unknown kinds have only the `shared` ones."""
    other = {tag: str, **(shared or {})}
    outlines = {kind: (shared or {}) | fields for kind, fields in kinds.items()}

    def choose(value: Any) -> Outline:
        kind = value.get(tag) if isinstance(value, dict) else None
        return outlines.get(kind, other) if isinstance(kind, str) else other

    return choose
