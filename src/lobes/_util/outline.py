"""Checking that JSON from outside has the fields that lobes reads, before any of them is used.

An outline is a type or a union of types; a `range` of whole numbers; `[outline]` for a list; `{"name": outline}` for an
object, where "name?" may be absent and "name??" may be null too; or a function that gives the outline for a value.
"""

from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any, TypeAlias


class Fields:
    """The outline of an object with its names read once, for one that is checked often."""

    def __init__(self, outline: dict[str, Any]) -> None:
        self.required = [name for name in outline if not name.endswith("?")]
        self.nullable = {name.rstrip("?") for name in outline if name.endswith("??")} - set(self.required)
        self.outlines = {name.rstrip("?"): Fields(it) if isinstance(it, dict) else it for name, it in outline.items()}


Outline: TypeAlias = type | UnionType | range | list[Any] | dict[str, Any] | Fields | Callable[[Any], Any]

_MAX_COUNT = 2**53
COUNT = range(_MAX_COUNT)
_TYPES = (type, UnionType)


def check(value: Any, outline: Outline, what: str) -> None:
    """Raises `ValueError`, which names the field and never quotes a value."""
    if (path := misfit(value, outline)) is not None:
        raise ValueError(f"{what} has no valid {'.'.join(path)!r}" if path else f"{what} is of the wrong type")


def misfit(value: Any, outline: Outline) -> tuple[str, ...] | None:
    """The path of the first field that does not fit."""
    if isinstance(outline, Fields):
        if not isinstance(value, dict):
            return ()
        for name in outline.required:
            if name not in value and misfit(None, outline.outlines[name]) is not None:
                return (name,)
        for name, found in value.items():
            if (inner := outline.outlines.get(name)) is None or type(found) is inner:
                continue
            if inner is COUNT and type(found) is int and 0 <= found < _MAX_COUNT:
                continue
            if (found is not None or name not in outline.nullable) and (path := misfit(found, inner)) is not None:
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
    return misfit(value, Fields(outline) if isinstance(outline, dict) else outline(value))


def tagged(tag: str, kinds: Mapping[str, dict[str, Any]], shared: dict[str, Any] | None = None) -> Outline:
    """An object whose other fields depend on the text in its field `tag`. Unknown kinds have only the `shared` ones."""
    other = Fields({tag: str, **(shared or {})})
    outlines = {kind: Fields((shared or {}) | fields) for kind, fields in kinds.items()}

    def choose(value: Any) -> Outline:
        kind = value.get(tag) if isinstance(value, dict) else None
        return outlines.get(kind, other) if isinstance(kind, str) else other

    return choose
