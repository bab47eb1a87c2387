"""A tool's arguments: the schema that the model is sent, and the check of what it sends back."""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any

from .._util.jsonio import Json, clean, decode, encode
from ..core.models import StrictLimits
from ..core.schema import Form, Invalid, Shape, shape_of
from ..core.schema.document import COMBINATORS, DEFS, Document, check_depth, described, rebuild, walk
from ..core.schema.loose import loosen
from ..errors import ConfigError, ToolError

MAX_CACHED = 10_000  # Each run lists an MCP server's tools again.

_TYPES = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")},
    "str": "string",
    "text": "string",
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "map": "object",
}
_NESTED_SET = re.compile(r"\[[^\]\[]*(\[|&&|--|~~|\|\|)")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("title", "description", "format", "pattern", "$ref", "$id", "$comment"), str),
    **dict.fromkeys((*_BOUNDS, "multipleOf"), int | float),
    **dict.fromkeys(_COUNTS, int),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), bool),
    **dict.fromkeys(("enum", "examples", "required", *_LISTS), list),
    **dict.fromkeys(("properties", "patternProperties", "$defs", "definitions"), dict),
    **dict.fromkeys(("items", "additionalProperties", "propertyNames", "not"), dict | bool),
}
_PLAIN = {"type", "const", "default", *_KINDS} - {"$ref", "$id", "$defs", "definitions"}


def invalid_arguments(invalid: Invalid) -> ToolError:
    return ToolError("\n".join(["The call did not run: its arguments are invalid.", *invalid.errors]))


class Arguments:
    """`schema` is what the model is sent. With `strict`, it is in the subset that the API enforces."""

    def __init__(self, schema: Json, form: Callable[[], Form[Json]], strict: Shape[Json] | None = None) -> None:
        """`form` gives what validates, and is not called before it is needed."""
        self._form = functools.cache(form)
        self._strict = strict.strict(StrictLimits(1, None, None)) if strict else None
        if strict and (self._strict is None or not _has_fixed_fields(schema)):
            raise ConfigError("strict needs arguments with fixed names and types, which the API can enforce")
        self.schema = self._strict.schema if self._strict else schema

    def take(self, args: Json) -> Json:
        """The validated arguments. Raises `Invalid`."""
        try:
            return (self._strict or self._form()).take(args)
        except Invalid:
            if self._strict:  # An approver gives a map as a map, where the strict schema has a list of pairs.
                with contextlib.suppress(Invalid):
                    return self._form().take(args)
            raise


def _has_fixed_fields(schema: Json) -> bool:
    return bool(schema.get("properties")) or schema.get("additionalProperties") is False


def from_schema(schema: object, strict: bool = False) -> Arguments:
    """Arguments from a JSON Schema of any draft, its common slips mended. Raises `ConfigError` if that fails."""
    if not isinstance(schema, dict):
        raise ConfigError(f"its input schema is {type(schema).__name__}, and not a JSON Schema object")
    check_depth(schema)
    return _from_encoded(encode(schema), strict)


@functools.lru_cache(maxsize=MAX_CACHED)
def _from_encoded(encoded: bytes, strict: bool) -> Arguments:
    root = _mended(decode(encoded))
    if "object" not in _as_list(root.get("type", "object")):
        raise ConfigError(f"its input schema has the type {root['type']}, and arguments are an object")
    root = {key: value for key, value in root.items() if key not in ("enum", "const", "nullable")} | {"type": "object"}
    # Checking a schema takes milliseconds, and most tools are never called. Mending has already checked a plain one.
    is_plain = all(part.keys() <= _PLAIN for part in walk(root))
    schema = loosen(Document(root))[0] if is_plain else shape_of(root).loose.schema
    if root.keys() & COMBINATORS:
        if strict:
            raise ConfigError("strict needs a schema without anyOf, oneOf, allOf or $ref at its top")
        schema = _flattened(schema["properties"]["value"], schema.get("$defs", {}))
    return Arguments(schema, lambda: shape_of(root).prompted, shape_of(root) if strict else None)


def as_object(args: object) -> Json:
    """A copy of a call's arguments, which must be an object."""
    if not isinstance(args, dict):
        raise ToolError("The call did not run: its arguments must be an object.")
    copy: Json = clean(args)
    return copy


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _mended(schema: Json) -> Json:
    """In draft 2020-12. A rule that cannot be read is no longer checked, and moves to the description."""
    result = {key: value for key, value in schema.items() if key not in ("$schema", "id")}
    if isinstance(result.get("items"), list):
        result["prefixItems"], result["items"] = result["items"], result.pop("additionalItems", True)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(result.get(flag), bool) and result.pop(flag) and bound in result:
            result[flag] = result.pop(bound)
    if isinstance(result.get("required"), bool):
        del result["required"]  # Draft 3 says it of a property, and the parent has taken note.
    if not re.fullmatch(r"[^#]*#?", str(result.get("$id"))):
        del result["$id"]
    odd = {key: result.pop(key) for key in list(result) if not _is_readable(key, result[key])}
    if "type" in result:
        kinds = list(dict.fromkeys(_TYPES[str(kind).lower()] for kind in _as_list(result["type"])))
        result["type"] = kinds if len(kinds) > 1 else kinds[0]
    required = [name for name in result.get("required", ()) if isinstance(name, str)]
    if "properties" in result:
        fields = {name: _as_schema(field) for name, field in result["properties"].items()}
        required += [name for name, field in fields.items() if field is not False and field.get("required") is True]
        result["properties"] = fields
    if required or "required" in result:
        result["required"] = list(dict.fromkeys(required))
    result = rebuild(result, _mended)
    for key in result.keys() & {"definitions"}:
        result[key] = {name: _mended(it) if isinstance(it, dict) else it for name, it in result[key].items()}
    return described(result, {key: value for key, value in odd.items() if value not in (None, [], "", "any")})


def _as_schema(field: Any) -> Any:
    """A property that is given by the bare name of its type, or by nothing."""
    return field if isinstance(field, dict) or field is False else {"type": field} if isinstance(field, str) else {}


def _is_readable(key: str, value: Any) -> bool:
    if key == "type":
        return value not in (None, []) and all(str(kind).lower() in _TYPES for kind in _as_list(value))
    if not isinstance(value, _KINDS.get(key, object)):
        return False
    if key == "pattern":
        return _is_python_pattern(value)
    if key == "patternProperties":
        return all(_is_python_pattern(pattern) and isinstance(it, dict | bool) for pattern, it in value.items())
    if key in (*_COUNTS, *_BOUNDS, "multipleOf"):
        return not isinstance(value, bool) and (key in _BOUNDS or value > 0 or (value == 0 and key in _COUNTS))
    if key in _LISTS:
        return bool(value) and all(isinstance(item, dict | bool) for item in value)
    return key != "enum" or bool(value)


def _is_python_pattern(pattern: str) -> bool:
    r"""Python refuses JavaScript's \p{L}, and would misread a set inside a set, such as Go's [[:alpha:]]."""
    try:
        return not _NESTED_SET.search(re.sub(r"\\.", "_", pattern)) and bool(re.compile(pattern))
    except (re.error, OverflowError):
        return False


def _flattened(root: Json, defs: Json) -> Json:
    """One object with the properties of all the root's members, since the API refuses a union or a mix at the top."""
    choices: dict[str, list[Any]] = {}
    required: list[str] = []
    pending: list[tuple[Any, bool]] = [(root, True)]
    seen = set()
    for part, always in pending:
        if not isinstance(part, dict) or (id(part), always) in seen:
            continue
        seen.add((id(part), always))
        for name, field in part.get("properties", {}).items():
            if field not in choices.setdefault(name, []):
                choices[name].append(field)
        required += part.get("required", []) if always else []
        pending += [(defs.get(part.get("$ref", "").removeprefix(DEFS)), always)]
        pending += [(it, always and key == "allOf") for key in ("allOf", "anyOf", "oneOf") for it in part.get(key, ())]
    merged = {
        "properties": {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in choices.items()},
        "required": list(dict.fromkeys(required)),
        "$defs": defs,
    }
    plain = {key: value for key, value in root.items() if key not in COMBINATORS}
    rules: Json = {key: root[key] for key in ("allOf", "anyOf", "oneOf") if key in root}
    return described(plain | {key: value for key, value in merged.items() if value}, rules)
