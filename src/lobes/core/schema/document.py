"""A JSON Schema in the one spelling that the translations read: draft 2020-12, each `$ref` naming one of `$defs`."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from ..._util.jsonio import Json, encode, is_deeper
from ...errors import ConfigError

MAX_DEPTH = 64
"""How deep a schema may nest, in levels of JSON. Recursion through `$ref` adds none."""

DEFS = "#/$defs/"
WIDER_PATTERN = "x-lobes-pattern"
"""Marks a string whose `format` would rule out values that the Python type has. Never sent."""

_HOLD_NAMED = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs"}
_HOLD_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "contains", "unevaluatedItems"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties", "contentSchema"),
}
_STRUCTURE = {"type", "enum", "const", "properties", "required", "additionalProperties", "items", "prefixItems"}
COMBINATORS = {"$ref", "anyOf", "oneOf", "allOf"}
TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
ANYTHING: Json = {}

# The part of regular expressions that Python, Rust, JavaScript and the API read alike. \w is ASCII only in some.
_ESCAPE = r"\\[dsSnrt^$\\.*+?()\[\]{}|/]"
_SIMPLE_PATTERN = re.compile(
    rf"(?:{_ESCAPE}|\[(?:{_ESCAPE}|\\-|[^\\\[\]])++\]|\(\?:|\((?!\?)"
    r"|(?:[*+?]|\{[1-4]?\d(?:,(?:[1-4]?\d)?)?\})(?![+?])|[^\\\[\]({}*+?])*+"
)


class Document:
    def __init__(self, schema: Json) -> None:
        check_depth(schema)
        self.defs: dict[str, Any] = schema.get("$defs", {})
        self.root = {key: value for key, value in schema.items() if key != "$defs"}
        self._branches: dict[int, list[Json]] = {}
        self.parts = [part for top in (self.root, *self.defs.values()) for part in walk(top)]
        for part in self.parts:
            self.branches(part)

    def target(self, ref: str) -> Any:
        if ref.removeprefix(DEFS) not in self.defs:
            raise ConfigError(f"the schema refers to {ref!r}, which it does not hold; nothing is fetched")
        return self.defs[ref.removeprefix(DEFS)]

    def alternatives(self, schema: Json) -> list[Any] | None:
        """What a schema stands for, if it is a mere reference or union."""
        used = COMBINATORS & schema.keys()
        if len(used) != 1 or _STRUCTURE & schema.keys() or len(schema.get("allOf", ())) > 1:
            return None
        return [self.target(schema["$ref"])] if "$ref" in used else schema[used.pop()]

    def branches(self, schema: Any, depth: int = 0) -> list[Json]:
        """Each way that a value can look, with references followed and unions flattened."""
        if isinstance(schema, bool):
            return [ANYTHING] if schema else []
        if id(schema) not in self._branches:
            if depth > MAX_DEPTH:
                raise ConfigError(f"the schema's $ref and anyOf go in a circle, or over {MAX_DEPTH} levels deep")
            choices = self.alternatives(schema)
            found = [schema] if choices is None else [b for each in choices for b in self.branches(each, depth + 1)]
            self._branches[id(schema)] = list({id(branch): branch for branch in found}.values())
        return self._branches[id(schema)]

    def tags(self, schema: Any) -> set[Any] | None:
        """The values that a field can have, capitalisation aside. `None` unless they are listed."""
        branches = self.branches(schema)
        if any(kind_of(branch) != "enum" for branch in branches):
            return None
        return {folded(choice) for branch in branches for choice in choices_of(branch)}

    @cached_property
    def inlined_root(self) -> Json:
        """The root with its reference followed, as a recursive model's has to be for it to be an object."""
        members = self.alternatives(self.root) if "$ref" in self.root else None
        if not members or isinstance(members[0], bool):
            return self.root
        return {**members[0], **{key: value for key, value in self.root.items() if key != "$ref"}}

    @cached_property
    def has_decimals(self) -> bool:
        return any(part.get("format") == "decimal" for part in self.parts)

    @cached_property
    def has_rival_objects(self) -> bool:
        """Whether a miscapitalised choice could pass validation, as another member of a union."""
        return any(choices_of(part) for part in self.parts) and any(
            sum(kind_of(branch) in ("object", "map", "array", "tuple") for branch in branches) > 1
            for branches in self._branches.values()
        )


def kind_of(schema: Json) -> str:
    """A JSON type, or "enum", "map", "tuple" or "any"."""
    if "enum" in schema or "const" in schema:
        return "enum"
    kind = schema.get("type") or ("object" if "properties" in schema else "array" if "items" in schema else "any")
    if kind == "object" and not schema.get("properties"):
        closed = schema.get("additionalProperties") is False and not schema.get("patternProperties")
        return "object" if closed else "map"
    if kind == "array" and "prefixItems" in schema:
        return "tuple"
    return kind if isinstance(kind, str) else "any"


def choices_of(schema: Json) -> list[Any]:
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


def folded(value: Any) -> Any:
    """A value as choices are compared: strings without their case, and all lists and objects alike."""
    if isinstance(value, dict | list):
        return ...
    return value.casefold() if isinstance(value, str) else value


def rebuild(schema: Json, change: Callable[[Any], Any]) -> Json:
    """A copy with `change` applied to each direct subschema. Property names and data are never taken for keywords."""

    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [visit(item) for item in value]
        return change(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for key, value in schema.items():
        if key in _HOLD_SCHEMAS:
            copy[key] = visit(value)
        elif key in _HOLD_NAMED and isinstance(value, dict):
            copy[key] = {name: visit(item) for name, item in value.items()}
    return copy


def walk(schema: Any) -> Iterator[Json]:
    pending = [schema] if isinstance(schema, dict) else []
    while pending:
        yield (part := pending.pop())
        rebuild(part, pending.append)


def check_depth(schema: Json) -> None:
    if is_deeper(schema, MAX_DEPTH):
        raise ConfigError(f"the schema is nested more than {MAX_DEPTH} levels deep")


def is_simple(pattern: str) -> bool:
    return bool(_SIMPLE_PATTERN.fullmatch(pattern))


def described(schema: Json, rules: Json, note: str = "") -> Json:
    """`schema` with rules that it cannot carry spelled out in its description."""
    spelled = ", ".join(f"{key}: {encode(value).decode()}" for key, value in rules.items())
    text = "\n".join(filter(None, [schema.get("description"), note, spelled and f"({spelled})"]))
    return schema | {"description": text} if text else schema


def wrapped(schema: Json) -> Json:
    return {"type": "object", "properties": {"value": schema}, "required": ["value"], "additionalProperties": False}
