"""From the data that the model sent to data in the caller's own shape. Validation comes after."""

from contextlib import suppress
from typing import Any

from ..._util.jsonio import Json, encode
from .document import ANYTHING, Document, choices_of, folded, kind_of
from .invalid import Invalid, Path, complaint
from .parse import Digits, parse
from .strict import wire_fields

_CONTAINERS = {"object", "map", "array", "tuple"}


class Restorer:
    """Undoes the strict form's reshaping, and mends slips that have only one reading.

    A value is read against all the members of a union that it may belong to at once, so nothing is tried twice.
    """

    def __init__(self, document: Document, *, strict: bool, partial: bool = False) -> None:
        self._document, self._strict, self._partial = document, strict, partial
        self._kinds = {id(part): kind_of(part) for part in (ANYTHING, *document.parts)}
        self._fields = {
            id(part): wire_fields(part)
            for part in document.parts
            if strict and self._kinds[id(part)] in ("object", "tuple")
        }
        self._roots = document.branches(document.root)

    def restore(self, value: Any) -> Any:
        return self._restore(value, self._roots, ())

    def unwrap(self, value: Any) -> Any:
        """What is inside `{"value": ...}`, unless the reply can only be the caller's own object."""
        if not isinstance(value, dict) or "value" not in value:
            return value
        inner = value["value"]
        kinds = {self._kinds[id(root)] for root in self._roots}
        objects = [root for root in self._roots if self._kinds[id(root)] in ("object", "map")]
        if "any" not in kinds and all(self._place(root, "value")[1] is False for root in objects):
            return inner
        if len(value) > 1 or "any" in kinds:
            return value if len(value) > 1 else inner
        fits: object
        if isinstance(inner, dict):
            fits = kinds & ({"object", "tuple"} if self._strict else {"object", "map"})
        elif isinstance(inner, list):
            fits = kinds & {"array", "tuple"} or (self._strict and "map" in kinds and self._are_entries(inner))
        else:
            is_text = isinstance(inner, str) and inner.lstrip().startswith(("{", "["))
            fits = is_text or ("null" in kinds if inner is None else kinds - _CONTAINERS - {"null"}) or "enum" in kinds
        return inner if fits else value

    def _restore(self, value: Any, options: list[Json], path: Path) -> Any:
        if not isinstance(value, str | dict | list | Digits):
            return value
        kinds = [self._kinds[id(option)] for option in options]
        if "any" in kinds:
            return value
        if isinstance(value, str):
            return value if "string" in kinds else self._string(value, options, path)
        if isinstance(value, Digits):
            formats = {option.get("format") for option in options if option.get("type") in ("string", "number")}
            return value.text if formats == {"decimal"} else value
        if isinstance(value, dict):
            return self._object(value, options, path)
        # The translation made sure that no union holds both a map and a list.
        if self._strict and "map" in kinds and self._are_entries(value):
            schema = options[kinds.index("map")]
            return self._object(self._entries(value, schema, path), [schema], path)
        lists = [option for option, kind in zip(options, kinds, strict=True) if kind in ("array", "tuple")]
        return [
            self._restore(item, self._options([_item(option, index) for option in lists]), (*path, index))
            for index, item in enumerate(value)
        ]

    def _string(self, value: str, options: list[Json], path: Path) -> Any:
        """A string where the type has no free text: one of its choices, or a list or object spelled as JSON."""
        choices = [choice for option in options for choice in choices_of(option)]
        if value in choices or self._partial:
            return value
        if len(alike := {choice for choice in choices if folded(choice) == value.casefold()}) == 1:
            return alike.pop()
        if value.lstrip().startswith(("{", "[")) and any(self._kinds[id(option)] in _CONTAINERS for option in options):
            with suppress(ValueError):
                return self._restore(parse(value, self._document.has_decimals), options, path)
        return value

    def _object(self, value: Json, options: list[Json], path: Path) -> Any:
        kinds = ("object", "map", "tuple") if self._strict else ("object", "map")
        options = [option for option in options if self._kinds[id(option)] in kinds]
        if len(options) > 1:
            options = [option for option in options if self._is_tagged(value, option)] or options
            options = [option for option in options if self._has_wire_keys(value, option)] or options
        result = {}
        for key, item in value.items():
            places = [self._place(option, key) for option in options]
            name = places[0][0] if places else key
            if name in value or any(other != name for other, _ in places):
                name = key
            if options and all("propertyNames" in option for option in options):
                mended = self._restore(key, self._options([option["propertyNames"] for option in options]), path)
                name = name if mended in value or mended in result else mended
            result[name] = self._restore(item, self._options([schema for _, schema in places]), (*path, key))
        if not options or any(self._kinds[id(option)] != "tuple" for option in options):
            return result
        positions = [str(index) for index in range(len(result))]
        if result.keys() != set(positions) and not self._partial:
            raise Invalid([complaint(path, 'the keys must count up from "0", with no gap')])
        return [result.get(position) for position in positions]

    def _place(self, option: Json, key: str) -> tuple[str, Any]:
        """The caller's name for a key, and the schema of its value."""
        if field := self._fields.get(id(option), {}).get(key):
            return field[:2]
        if key in option.get("properties", ()):
            return key, option["properties"][key]
        if patterns := option.get("patternProperties"):
            is_sole = len(patterns) == 1 and not option.get("additionalProperties")
            return key, next(iter(patterns.values())) if is_sole else True
        return key, option.get("additionalProperties", self._kinds[id(option)] == "map")

    def _is_tagged(self, value: Json, option: Json) -> bool:
        for key, item in value.items():
            tags = self._document.tags(self._place(option, key)[1])
            if tags and folded(item) not in tags:
                return False
        return True

    def _has_wire_keys(self, value: Json, option: Json) -> bool:
        if (fields := self._fields.get(id(option))) is None:
            return False
        return value.keys() <= fields.keys() and (
            self._partial or all(key in value for key, (_, _, required) in fields.items() if required)
        )

    def _are_entries(self, value: list[Any]) -> bool:
        keys = {"key", "value"}
        return all(isinstance(e, dict) and (e.keys() <= keys if self._partial else e.keys() == keys) for e in value)

    def _entries(self, entries: list[Json], schema: Json, path: Path) -> Json:
        result = {}
        keys = self._options([schema.get("propertyNames", True)])
        for entry in entries:
            if len(entry) < 2:
                continue  # still arriving
            key = self._restore(entry["key"], keys, path)
            key = key if isinstance(key, str) else encode(key).decode()
            if key in result and not self._partial:
                raise Invalid([complaint(path, f"the key {key!r} is repeated")])
            result[key] = entry["value"]
        return result

    def _options(self, schemas: list[Any]) -> list[Json]:
        if len(schemas) == 1:
            return self._document.branches(schemas[0])
        return list({id(branch): branch for each in schemas for branch in self._document.branches(each)}.values())


def _item(schema: Json, index: int) -> Any:
    positions = schema.get("prefixItems", ())
    return positions[index] if index < len(positions) else schema.get("items", True)
