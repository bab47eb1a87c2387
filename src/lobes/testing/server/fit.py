"""From a value in the caller's shape to the JSON that the request's schema calls for."""

import json
from typing import Any

from .script import Json

KINDS = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
RENAMED = {"reasoning": "explanation", "thinking": "rationale", "trace": "details"}
"""Fields that lobes sends under another name, with underscores added if that name is taken."""


def resolve(schema: Any, root: Json) -> Json:
    """Follow local references and single-member `allOf`s."""
    seen = set()
    while isinstance(schema, dict):
        if len(schema.get("allOf", ())) == 1:
            schema = schema["allOf"][0]
        elif (ref := schema.get("$ref")) and ref not in seen:
            seen.add(ref)
            schema = lookup(ref, root)
        else:
            return schema
    return {}


def lookup(ref: str, root: Json) -> Any:
    target: Any = root if ref.startswith("#") else None
    for key in ref.split("/")[1:]:
        target = target.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target


def types_of(schema: Json) -> set[str]:
    named = schema.get("type") or ()
    return {named} if isinstance(named, str) else set(named)


def _name_in(properties: Json, name: str) -> str:
    if name in properties or name.lower() not in RENAMED:
        return name
    return max((sent for sent in properties if sent.rstrip("_") == RENAMED[name.lower()]), default=name)


class Fitter:
    """Each method gives the fitted value and its count of misfits. What cannot fit is left, for the client to find."""

    def __init__(self, root: Json, grammar: bool) -> None:
        self.root = root
        self.grammar = grammar
        """Whether decoding is constrained, so that only the listed properties can come out."""

    def whole(self, value: Any) -> Any:
        schema = resolve(self.root, self.root)
        if list(schema.get("properties", ())) != ["value"]:
            return self.fit(value, schema)[0]
        readings = [value] if isinstance(value, dict) and list(value) == ["value"] else []
        return min((self.fit(each, schema) for each in (*readings, {"value": value})), key=lambda fit: fit[1])[0]

    def wants_string(self) -> bool:
        schema = resolve(self.root, self.root)
        if list(schema.get("properties", ())) == ["value"]:
            schema = schema["properties"]["value"]
        return self._takes_string(schema)

    def _takes_string(self, schema: Any) -> bool:
        schema = resolve(schema, self.root)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return any(map(self._takes_string, options))
        listed = [schema.get("const"), *schema.get("enum", ())]
        return "string" in types_of(schema) or any(isinstance(each, str) for each in listed)

    def fit(self, value: Any, schema: Any) -> tuple[Any, float]:
        schema = resolve(schema, self.root)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return min((self.fit(value, option) for option in options), key=lambda fit: fit[1])
        if "const" in schema or "enum" in schema:
            return value, 0 if value in schema.get("enum", [schema.get("const")]) else 100
        types = types_of(schema)
        if not types or types & KINDS[type(value)]:
            if isinstance(value, dict):
                return self._object(value, schema)
            return self._array(value, schema) if isinstance(value, list) else (value, 0)
        names = schema.get("properties", ())
        if isinstance(value, list) and "object" in types and all(map(str.isdigit, names)):
            fitted, misfits = self._object({str(index): item for index, item in enumerate(value)}, schema)
            return fitted, misfits + 0.5  # A branch that takes the value as it stands is the better reading.
        entry = resolve(schema.get("items"), self.root).get("properties", {})
        if isinstance(value, dict) and set(entry) == {"key", "value"}:
            pairs = [{"key": self._key(key, entry["key"]), "value": item} for key, item in value.items()]
            fitted_pairs, misfits = self._array(pairs, schema)
            return fitted_pairs, misfits + 0.5
        return value, 100

    def _key(self, key: str, schema: Json) -> Any:
        """JSON spells every key as a string, and an entry need not."""
        try:
            return key if self._takes_string(schema) else json.loads(key)
        except ValueError:
            return key

    def _array(self, value: list[Any], schema: Json) -> tuple[list[Any], float]:
        leading = schema.get("prefixItems", ())
        fits = [self.fit(item, leading[i] if i < len(leading) else schema.get("items")) for i, item in enumerate(value)]
        return [item for item, _ in fits], sum(misfits for _, misfits in fits)

    def _object(self, value: Json, schema: Json) -> tuple[Json, float]:
        properties, required = schema.get("properties", {}), schema.get("required", ())
        others = schema.get("additionalProperties", True)
        value = {_name_in(properties, name): item for name, item in value.items()}
        fitted: Json = {}
        misfits: float = sum(name not in value for name in required)
        for name in sorted(properties, key=lambda name: name not in required):
            if name in value:
                fitted[name], more = self.fit(value[name], properties[name])
                misfits += more
        for name in value:
            if name not in properties:
                misfits += others is False
                if not (self.grammar and schema):
                    fitted[name], more = self.fit(value[name], others)
                    misfits += more
        return fitted, misfits
