"""A schema in the subset that the API can enforce, where that loses nothing."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

from ..._util.jsonio import Json
from .document import (
    COMBINATORS,
    DEFS,
    MAX_DEPTH,
    TYPE_NAMES,
    WIDER_PATTERN,
    Document,
    choices_of,
    described,
    is_simple,
    kind_of,
    walk,
    wrapped,
)

FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")

# A field with one of these names can draw a refusal, which is billed. The API's advice is to ask for an explanation.
_SAFER_NAMES = {"reasoning": "explanation", "thinking": "rationale", "trace": "details"}
# These can call for properties or items that the translation would rule out, or need the whole schema to be read.
_OUT_OF_REACH = {
    *("if", "not", "contains", "unevaluatedItems", "contentSchema"),
    *("dependencies", "dependentSchemas", "dependentRequired"),
}
_TRANSLATED = {
    *COMBINATORS,
    *("type", "enum", "const", "items", "prefixItems", "properties", "required", "patternProperties"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "$comment", "discriminator", WIDER_PATTERN),
}
_WIRE_TYPES = {"map": "array", "array": "array", "tuple": "object", "object": "object"}


class Inexpressible(Exception):
    """The subset cannot say this without loss."""


def wire_fields(schema: Json) -> dict[str, tuple[str, Any, bool]]:
    """An object's or tuple's fields by their names on the wire: own name, schema, and whether it is required."""
    if "prefixItems" in schema:
        return {str(i): (str(i), item, i < schema.get("minItems", 0)) for i, item in enumerate(schema["prefixItems"])}
    fields = {}
    properties, required = schema.get("properties", {}), set(schema.get("required", ()))
    for name, field in properties.items():
        sent = _SAFER_NAMES.get(name.lower(), name)
        while sent != name and (sent in properties or sent in fields):
            sent += "_"
        fields[sent] = (name, field, name in required)
    return fields


class Translation:
    """Raises `Inexpressible`, or holds the strict `schema` and what it took."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._defs: Json = {}
        self._reshaped: set[int] = set()
        root = document.inlined_root
        schema = self._translate(root, 0)
        self.is_reshaped = id(root) in self._reshaped
        self.is_wrapped = kind_of(root) != "object"
        self.schema = (wrapped(schema) if self.is_wrapped else schema) | ({"$defs": self._defs} if self._defs else {})
        parts = list(walk(self.schema))
        self.optional = sum(len(part["properties"]) - len(part["required"]) for part in parts if "properties" in part)
        self.unions = sum("anyOf" in part for part in parts)

    def _translate(self, schema: Any, depth: int) -> Json:
        if isinstance(schema, bool) or depth > MAX_DEPTH or schema.keys() & _OUT_OF_REACH:
            raise Inexpressible

        def inner(part: Any) -> Json:
            result = self._translate(part, depth + 1)
            if id(part) in self._reshaped:
                self._reshaped.add(id(schema))
            return result

        rules = {key: value for key, value in schema.items() if key not in _TRANSLATED and not key.startswith("x-")}
        result = {key: rules.pop(key) for key in ("title", "description") if key in rules}
        note = ""
        kind = kind_of(schema)
        if schema.keys() & COMBINATORS:
            result |= self._combine(schema, inner)
        elif kind == "enum":
            result |= _enum(choices_of(schema))
        elif kind == "map":
            result |= {"type": "array", "items": _entry(schema, inner)}
            note = "A map: each key at most once."
        elif kind in ("object", "tuple"):
            result |= self._object(schema, inner)
            if kind == "tuple":
                rules = {key: value for key, value in rules.items() if key not in ("minItems", "maxItems")}
        elif kind == "array":
            result |= {"type": "array", "items": inner(schema.get("items", True))}
            if rules.get("minItems"):
                result["minItems"] = 1 if rules["minItems"] > 1 else rules.pop("minItems")
        elif kind == "any":
            raise Inexpressible
        else:
            result["type"] = kind
        if kind == "string":
            if rules.get("format") in FORMATS and WIDER_PATTERN not in schema:
                result["format"] = rules.pop("format")
            elif "pattern" in rules and is_simple(rules["pattern"]):
                result["pattern"] = rules.pop("pattern")
            elif WIDER_PATTERN in schema:
                result["pattern"] = schema[WIDER_PATTERN]
        if kind in ("map", "tuple"):
            self._reshaped.add(id(schema))
        if "$ref" not in result and type(rules.get("default", ...)) in TYPE_NAMES:
            result["default"] = rules.pop("default")
        return described(result, rules, note)

    def _combine(self, schema: Json, inner: Callable[[Any], Json]) -> Json:
        members = self._document.alternatives(schema)
        if members is None:
            raise Inexpressible
        if "$ref" in schema:
            name = schema["$ref"].removeprefix(DEFS)
            if name not in self._defs:
                self._defs[name] = None
                self._defs[name] = inner(members[0])
            elif self._defs[name] is None:
                raise Inexpressible  # recursion
            elif id(members[0]) in self._reshaped:
                self._reshaped.add(id(schema))
            return {"$ref": schema["$ref"]}
        translated = [inner(member) for member in members]
        if len(translated) == 1:
            return {key: value for key, value in translated[0].items() if key != "description" or key not in schema}
        if id(schema) in self._reshaped:
            for one, other in combinations(self._document.branches(schema), 2):
                if {id(one), id(other)} & self._reshaped and not self._distinct(one, other):
                    raise Inexpressible
        return {
            "anyOf": [
                each for member in translated for each in (member["anyOf"] if member.keys() == {"anyOf"} else [member])
            ]
        }

    def _object(self, schema: Json, inner: Callable[[Any], Json]) -> Json:
        fields = wire_fields(schema)
        if "prefixItems" in schema:
            is_open = schema.get("items") is not False and schema.get("maxItems") != len(fields)
        else:
            # A schema that lists properties and is silent on others asks for those that it lists.
            is_open = (
                schema.get("additionalProperties", schema.get("unevaluatedProperties", False)) is not False
                or "patternProperties" in schema
                or not set(schema.get("required", ())) <= schema.get("properties", {}).keys()
                or schema.get("minProperties", 0) > len(fields)
            )
        if is_open:
            raise Inexpressible
        if any(sent != name for sent, (name, _, _) in fields.items()):
            self._reshaped.add(id(schema))
        return {
            "type": "object",
            "properties": {sent: inner(field) for sent, (_, field, _) in fields.items()},
            "required": [sent for sent, (_, _, required) in fields.items() if required],
            "additionalProperties": False,
        }

    def _distinct(self, one: Json, other: Json) -> bool:
        """Whether no value on the wire fits both, judged by what `Restorer` looks at: type, keys and tags."""
        wire_type = _WIRE_TYPES.get(kind_of(one))
        if wire_type is None or wire_type != _WIRE_TYPES.get(kind_of(other)):
            return True
        if wire_type == "array":
            return False
        for ours, theirs in ((wire_fields(one), wire_fields(other)), (wire_fields(other), wire_fields(one))):
            for sent, (_, field, required) in ours.items():
                if required and sent not in theirs:
                    return True
                tags = self._document.tags(field) if required else None
                their_tags = tags and self._document.tags(theirs[sent][1])
                if tags and their_tags and not tags & their_tags:
                    return True
        return False


def _enum(choices: list[Any]) -> Json:
    by_type: dict[str, list[Any]] = {}
    for choice in choices:
        if type(choice) not in TYPE_NAMES:
            raise Inexpressible
        by_type.setdefault(TYPE_NAMES[type(choice)], []).append(choice)
    members = [{"type": kind} | ({} if kind == "null" else {"enum": values}) for kind, values in by_type.items()]
    if not members:
        raise Inexpressible
    return members[0] if len(members) == 1 else {"anyOf": members}


def _entry(schema: Json, inner: Callable[[Any], Json]) -> Json:
    keys, values = schema.get("propertyNames", {}), schema.get("additionalProperties", True)
    if patterns := schema.get("patternProperties"):
        if len(patterns) > 1 or keys or schema.get("additionalProperties", False) is not False:
            raise Inexpressible
        [(pattern, values)] = patterns.items()
        keys = {"pattern": pattern}
    if "required" in schema or isinstance(keys, bool):
        raise Inexpressible
    properties = {
        "key": inner(keys if keys.keys() & COMBINATORS else keys | {"type": "string"}),
        "value": inner(values),
    }
    return {"type": "object", "properties": properties, "required": ["key", "value"], "additionalProperties": False}
