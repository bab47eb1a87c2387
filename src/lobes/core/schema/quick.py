"""A quick yes for the everyday keywords, over which `jsonschema` takes an eighth of a bulk job's time."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from ..._util.jsonio import Json
from .formats import check_format

Test: TypeAlias = Callable[[Any], bool]

_NOTES = {"title", "description", "default", "examples", "$comment", "$schema"}
_TYPES: dict[str, set[type]] = {
    "string": {str},
    "integer": {int},
    "number": {int, float},
    "boolean": {bool},
    "null": {type(None)},
    "array": {list},
    "object": {dict},
}


def surely_valid(schema: Any) -> Test:
    """A test that passes only values that are valid under every draft. A no means that `jsonschema` must decide."""
    if not isinstance(schema, dict):
        return lambda value: schema is True
    tests = [_keyword(key, argument, schema) for key, argument in schema.items() if key not in _NOTES]
    return functools.reduce(_both, tests) if tests else lambda value: True


def _both(first: Test, second: Test) -> Test:
    return lambda value: first(value) and second(value)


def _keyword(key: str, argument: Any, schema: Json) -> Test:
    match key, argument:
        case "type", str():
            types = _TYPES.get(argument, set())
            return lambda value: type(value) in types
        case "enum", list():
            options = {it for it in argument if type(it) in (str, int)}
            return lambda value: type(value) in (str, int) and value in options
        case "format", "date":
            return lambda value: not list(check_format(None, "date", value, schema))
        case "anyOf", list():
            members = list(map(surely_valid, argument))
            return lambda value: any(member(value) for member in members)
        case "items", dict():
            item = surely_valid(argument)
            return lambda value: type(value) is list and all(map(item, value))
        case "properties", dict():
            fields = {name: surely_valid(it) for name, it in argument.items()}
            return lambda value: type(value) is dict and all(it in fields and fields[it](value[it]) for it in value)
        case "required", list():
            names = set(argument)
            return lambda value: type(value) is dict and names <= value.keys()
        case "additionalProperties", _ if "properties" in schema:  # Whose test passes no other keys.
            return lambda value: True
    return lambda value: False
