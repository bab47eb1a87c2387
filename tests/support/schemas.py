"""The documented rules for the schemas that the API and Claude Code take."""

import re

from jsonschema import Draft7Validator

from lobes.core.models import StrictLimits
from lobes.core.schema import shape_of

LIMITS = StrictLimits(tools=20, optional=24, unions=16)
UNLIMITED = StrictLimits(tools=256, optional=None, unions=None)
KEYWORDS = {
    *("type", "enum", "const", "anyOf", "$ref", "$defs", "default", "title", "description", "pattern", "format"),
    *("properties", "required", "additionalProperties", "items", "minItems"),
}
FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"}


def strict(output, limits=LIMITS):
    """The strict form, held to the API's subset."""
    form = shape_of(output).strict(limits)
    if form:
        assert form.schema["type"] == "object"
        assert_in_subset(form.schema, form.schema.get("$defs", {}), (), set())
    return form


def assert_in_subset(schema, defs, trail, done):
    assert schema.keys() <= KEYWORDS
    assert len(schema.keys() & {"type", "anyOf", "$ref"}) == 1
    assert schema.get("minItems", 0) in (0, 1)
    assert schema.get("format", "date") in FORMATS
    assert not re.search(r"\(\?[^:]|\\[bB1-9]|\d{3}\}", schema.get("pattern", ""))
    assert not any(isinstance(choice, dict | list) for choice in schema.get("enum", ()))
    if schema.get("type") == "object":
        assert schema["additionalProperties"] is False
        assert set(schema["required"]) <= schema["properties"].keys()
    if name := schema.get("$ref", "").removeprefix("#/$defs/"):
        assert name not in trail
        if name not in done:
            assert_in_subset(defs[name], defs, (*trail, name), done)
            done.add(name)
    items = [schema["items"]] if schema.get("type") == "array" else []
    for part in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items):
        assert_in_subset(part, defs, trail, done)


def assert_portable(schema):
    """Claude Code refuses any keyword that draft 7 lacks, and the API a root that is not a plain object."""
    assert schema["type"] == "object"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "$ref"}
    known = Draft7Validator.META_SCHEMA["properties"].keys() - {"$schema", "$id"} | {"$defs"}
    pending = [schema]
    while pending:
        part = pending.pop()
        if isinstance(part, dict):
            assert part.keys() <= known
            assert not isinstance(part.get("items"), list)
            pending += [*part.get("properties", {}).values(), *part.get("$defs", {}).values(), *part.get("anyOf", ())]
            pending += [part.get("items"), part.get("additionalProperties"), part.get("propertyNames")]
