"""A Python type as a schema and a validator, through pydantic."""

from collections.abc import Callable
from enum import Flag
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from ..._util.jsonio import Json, decode, encode
from ...errors import ConfigError
from .document import WIDER_PATTERN, Document, choices_of, described, kind_of, walk
from .invalid import Invalid, complaint

_INTEGER = r"^(0|-?[1-9]\d*)$"
_NUMBER = r"^-?\d+(\.\d+)?([eE][+-]?\d+)?$"
_CLOCK = r"\d{2}:\d{2}:\d{2}(\.\d+)?"
_OFFSET = r"(Z|[+-]\d{2}:\d{2})?"
_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places")


def load(output: Any) -> tuple[Document, Callable[[str | bytes], Any]]:
    generator = _Generator()
    try:
        adapter = TypeAdapter(output)
        adapter.rebuild()
        schema = decode(encode(generator.generate(adapter.core_schema)))
    except RecursionError:
        raise ConfigError("the output type is nested too deeply") from None
    except Exception as error:  # pydantic runs the type's own hooks, which may raise anything
        cause = str(error).partition("\n\n")[0]
        raise ConfigError(f"{output!r:.200} cannot be an output type: {cause}") from error
    for part in walk(schema):
        _drop_echoed_titles(part)
        if part.get("properties") == {}:
            part.setdefault("additionalProperties", False)
    document = Document(schema)
    for part in document.parts:
        _require_tags(part, document)
    validate_json = adapter.validator.validate_json
    if generator.has_alias_paths:
        validate_json = partial(validate_json, by_name=True)

    def validate(text: str | bytes) -> Any:
        try:
            return validate_json(text)
        except ValidationError as error:
            found = error.errors(include_url=False, include_context=False, include_input=False)
            raise Invalid(complaint(each["loc"], each["msg"]) for each in found) from None

    return document, validate


class _Generator(GenerateJsonSchema):
    """Says what pydantic's own schema leaves out or says too narrowly."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    has_alias_paths = False
    """The schema shows a field with an `AliasPath` under its own name, which validation must then accept."""

    def __init__(self) -> None:
        super().__init__()
        self._shared: Json = {}

    def definitions_schema(self, schema: Any) -> Json:
        self._shared |= {each["ref"]: each for each in schema["definitions"]}
        return super().definitions_schema(schema)

    def generate_inner(self, schema: Any) -> Json:
        if isinstance(alias := schema.get("validation_alias"), list):
            paths = alias if isinstance(alias[0], list) else [alias]
            self.has_alias_paths |= all(len(path) > 1 for path in paths)
        return super().generate_inner(schema)

    def generator_schema(self, schema: Any) -> Json:
        raise TypeError("an Iterable is validated only as it is consumed, so use a list")

    def is_subclass_schema(self, schema: Any) -> Json:
        raise TypeError("JSON cannot hold a class")

    def enum_schema(self, schema: Any) -> Json:
        result = super().enum_schema(schema)
        if issubclass(schema["cls"], Flag):  # Its members alone would rule out their combinations.
            del result["enum"]
            return described(result, {each.name: each.value for each in schema["members"]}, "A sum of these flags.")
        return result

    def decimal_schema(self, schema: Any) -> Json:
        # A JSON number would pass through a float and lose digits.
        bounds = {key: str(schema[key]) for key in _BOUNDS if schema.get(key) is not None}
        return {"type": "string", "format": "decimal", "pattern": _NUMBER} | bounds

    def datetime_schema(self, schema: Any) -> Json:
        return _with_optional_offset(super().datetime_schema(schema), schema, r"\d{4}-\d{2}-\d{2}T" + _CLOCK)

    def time_schema(self, schema: Any) -> Json:
        return _with_optional_offset(super().time_schema(schema), schema, _CLOCK)

    def timedelta_schema(self, schema: Any) -> Json:
        # The standard format has no sign and no fraction of a second.
        return {"type": "string", "format": "duration", WIDER_PATTERN: "^-?P[0-9.YMWDTHS]+$"}

    def tagged_union_schema(self, schema: Any) -> Json:
        # Members that a function tells apart may overlap, which `oneOf` forbids.
        union = super().tagged_union_schema(schema)
        return {"anyOf" if key == "oneOf" else key: value for key, value in union.items()}

    def dict_schema(self, schema: Any) -> Json:
        if self._lists_numbers(schema.get("keys_schema", {})):
            raise TypeError("pydantic cannot read a Literal or plain Enum number from a JSON key, so use an IntEnum")
        result = super().dict_schema({key: value for key, value in schema.items() if key != "keys_schema"})  # type: ignore[arg-type]
        keys = self._as_key(self.generate_inner(schema["keys_schema"])) if "keys_schema" in schema else {}
        return result if keys in ({}, {"type": "string"}) else result | {"propertyNames": keys}

    def _lists_numbers(self, keys: Any) -> bool:
        match keys:
            case {"type": "literal", "expected": choices}:
                return any(type(choice) is int for choice in choices)
            case {"type": "enum", "members": members}:
                return not keys.get("sub_type") and any(type(member.value) is int for member in members)
            case {"type": "union", "choices": members}:
                return any(map(self._lists_numbers, members))
            case {"type": "nullable" | "function-after", "schema": inner}:
                return self._lists_numbers(inner)
            case {"type": "definition-ref", "schema_ref": ref}:
                return self._lists_numbers(self._shared.get(ref))
        return False

    def _as_key(self, schema: Json) -> Json:
        """The strings that stand for these values as keys of a JSON object."""
        schema = self.resolve_ref_schema(schema)
        match kind_of(schema):
            case "enum" | "boolean":
                choices = choices_of(schema) or [True, False]
                return {"type": "string", "enum": [c if isinstance(c, str) else encode(c).decode() for c in choices]}
            case "integer" | "number" as kind:
                bounds = {key: value for key, value in schema.items() if key != "type"}
                return described({"type": "string", "pattern": _INTEGER if kind == "integer" else _NUMBER}, bounds)
            case "array" | "tuple" | "object" | "map":
                raise TypeError("the keys of a map must be scalars, since JSON spells them as strings")
        members = [self._as_key(each) for each in schema.get("anyOf", ()) if each != {"type": "null"}]
        return {"anyOf": members} if members else schema


def _with_optional_offset(result: Json, schema: Json, pattern: str) -> Json:
    """The standard formats demand an offset, which would make the model invent a time zone."""
    zone = schema.get("tz_constraint")
    if zone not in (None, "naive"):
        return result
    return result | {WIDER_PATTERN: f"^{pattern}{'' if zone else _OFFSET}$"}


def _drop_echoed_titles(schema: Json) -> None:
    for name, field in schema.get("properties", {}).items():
        if isinstance(field, dict) and field.get("title") == name.title().replace("_", " ").strip():
            del field["title"]


def _require_tags(schema: Json, document: Document) -> None:
    """A tag with a default is optional to its class, but a union needs it to tell its members apart."""
    members = [branch for branch in document.branches(schema) if "properties" in branch]
    discriminator = schema.pop("discriminator", None)
    tag = discriminator.get("propertyName") if isinstance(discriminator, dict) else None
    for member in members if tag or len(members) > 1 else ():
        for name, field in member["properties"].items():
            is_fixed = isinstance(field, dict) and "default" in field and choices_of(field) == [field["default"]]
            if (is_fixed or name == tag) and name not in member.setdefault("required", []):
                member["required"].append(name)
