"""`Items`: the items of a typed answer's lists, each offered as soon as it is whole and valid."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from ..core.schema import Invalid, shape_of
from ..errors import ConfigError
from ..events import Emit, Event, Item, Partial, Reset

MAX_DEPTH = 4
"""Of the objects around a list. It also ends the search in a type that holds itself."""

Path = tuple[str, ...]


class Items:
    """For one request. It passes events on, and adds an `Item` for each item that a `Partial` shows to be whole."""

    def __init__(self, output: Any, emit: Emit) -> None:
        self._emit = emit
        self._types = dict(_in_schema(output, output, ()) if isinstance(output, Mapping) else _in_type(output, ()))
        self._seen: dict[Path, int] = {}

    def relay(self, event: Event) -> None:
        if isinstance(event, Partial):
            self.offer(event.value, is_whole=False)
        elif isinstance(event, Reset):
            self._seen.clear()
        self._emit(event)

    def offer(self, data: Any, is_whole: bool) -> None:
        for path, item_type in self._types.items():
            items, is_closed = data, is_whole
            for name in path:
                if not isinstance(items, dict) or name not in items:
                    items = None
                    break
                items, is_closed = items[name], is_closed or next(reversed(items)) != name
            if isinstance(items, list):
                whole = len(items) - (not is_closed)
                for index in range(self._seen.get(path, 0), whole):
                    self._seen[path] = index + 1
                    with contextlib.suppress(Invalid, ConfigError):  # The answer as a whole will be asked again.
                        self._emit(Item(path, index, _validated(item_type, items[index])))


def _validated(item_type: Any, value: Any) -> Any:
    if item_type is not str:
        return shape_of(item_type).prompted.take(value)
    if not isinstance(value, str):
        raise Invalid(["not text"])
    return value


def _in_type(hint: Any, path: Path, depth: int = 0) -> Iterator[tuple[Path, Any]]:
    origin, args = get_origin(hint), [arg for arg in get_args(hint) if arg is not type(None)]
    if origin in (Annotated, Required, NotRequired) or (origin in (Union, UnionType) and len(args) == 1):
        yield from _in_type(args[0], path, depth)
    elif (origin in (list, set, frozenset, Sequence) and args) or (origin is tuple and args[1:] == [...]):
        yield path, args[0]
    elif getattr(hint, "__pydantic_root_model__", False):
        if depth < MAX_DEPTH:
            yield from _in_type(hint.model_fields["root"].annotation, path, depth + 1)
    elif isinstance(hint, type) and depth < MAX_DEPTH:
        for name, inner in _fields(hint).items():
            yield from _in_type(inner, (*path, name), depth + 1)


def _fields(kind: type) -> dict[str, Any]:
    if isinstance(fields := getattr(kind, "model_fields", None), dict):
        return {
            field.validation_alias if isinstance(field.validation_alias, str) else name: field.annotation
            for name, field in fields.items()
        }
    with contextlib.suppress(NameError):  # A class that is local to a function may name what cannot be found now.
        return get_type_hints(kind, include_extras=True)
    return {}


def _in_schema(schema: Any, root: Mapping[str, Any], path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(schema, Mapping) and isinstance(ref := schema.get("$ref"), str):
        schema = root.get("$defs", {}).get(ref.removeprefix("#/$defs/"))
    if not isinstance(schema, Mapping):
        return
    if isinstance(schema.get("items"), Mapping):
        yield path, {name: root[name] for name in ("$schema", "$defs", "definitions") if name in root} | schema["items"]
    elif len(path) < MAX_DEPTH:
        for name, inner in schema.get("properties", {}).items():
            yield from _in_schema(inner, root, (*path, name))
