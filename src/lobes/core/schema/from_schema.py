"""A plain JSON Schema, of any draft, as a document and a validator."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from itertools import islice
from typing import Any

from jsonschema import Draft3Validator, Draft4Validator, Draft7Validator, Draft202012Validator, validators
from jsonschema.exceptions import SchemaError, ValidationError, best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from ..._util.jsonio import Json, decode
from ...errors import ConfigError
from .document import COMBINATORS, DEFS, Document, check_depth, rebuild
from .formats import check_format
from .invalid import MAX_ERRORS, Invalid, Path, complaint, shorten
from .quick import surely_valid

_ADDRESSING = {
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor"),
    *("$defs", "definitions", "components"),
}
# People mix drafts. The model is shown these rules under any of them, so they are checked under any.
_IN_ANY_DRAFT = {
    **{key: Draft7Validator.VALIDATORS[key] for key in ("const", "contains", "dependencies", "if", "propertyNames")},
    **{key: Draft202012Validator.VALIDATORS[key] for key in ("dependentRequired", "dependentSchemas")},
}
_NUMERIC = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_KEYWORDS_BY_TYPE = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "integer": _NUMERIC,
    "number": _NUMERIC,
    "array": {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"},
    "object": {"properties", "required", "additionalProperties", "patternProperties", "propertyNames"},
}

_followed: ContextVar[dict[tuple[int, int], list[tuple[Path, str]]]] = ContextVar("followed")


def load(schema: Json) -> tuple[Document, Callable[[str | bytes], Any]]:
    check_depth(schema)
    draft = _checked_draft(schema)
    respelled = _Respeller(schema, draft).run()
    if draft is not Draft202012Validator:  # An older draft leaves unchecked some keywords that the translations read.
        _check(respelled, Draft202012Validator, "")
    document = Document(respelled)
    if not document.root.keys() & draft.VALIDATORS.keys() and schema.keys() - {"title", "description", "$schema"}:
        raise ConfigError(f"the output is no JSON Schema: none of {list(schema)[:5]} is a rule, such as 'type'")
    rules = (
        _IN_ANY_DRAFT | draft.VALIDATORS | {"multipleOf": _multiple_of, "$ref": _follow_once, "format": check_format}
    )
    # An empty registry fetches nothing. With `$schema` left in, a reference to the root would undo the extension.
    validator = validators.extend(draft, {key: _unless_nullable(rule) for key, rule in rules.items()})(  # type: ignore[no-untyped-call]
        {key: value for key, value in schema.items() if key != "$schema"}, registry=Registry()
    )
    is_valid = surely_valid(schema)

    def validate(text: str | bytes) -> Any:
        try:
            value = decode(text)
        except ValueError as error:
            raise Invalid([complaint((), f"not JSON: {error}")]) from None
        if is_valid(value):
            return value
        token = _followed.set({})
        try:
            causes = _causes(validator.iter_errors(value))
        except OverflowError as error:  # From the check of a format, such as "regex".
            causes = [((), str(error))]
        finally:
            _followed.reset(token)
        if causes:
            raise Invalid(complaint(*cause) for cause in causes)
        return value

    return document, validate


def _checked_draft(schema: Json) -> Any:
    """The draft that the schema names, or else the newest under which it is valid."""
    named = isinstance(schema.get("$schema"), str) and validators.validator_for(schema, None)  # type: ignore[arg-type]
    if named is Draft3Validator:
        raise ConfigError("JSON Schema draft 3 is not supported; use draft 4 or later")
    older = [] if "$defs" in schema else [Draft7Validator, Draft4Validator]
    faults = []
    for draft in [named] if named else [Draft202012Validator, *older]:
        try:
            _check(schema, draft, "")
        except ConfigError as fault:
            faults.append(fault)
        else:
            return draft
    raise faults[0]


def _check(schema: Any, draft: Any, place: str) -> None:
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        cause = best_match(error.context) or error
        place += cause.json_path.removeprefix("$" if place else "")
        raise ConfigError(shorten(f"the JSON Schema is invalid at {place}: {cause.message}")) from None


def _causes(errors: Iterable[ValidationError]) -> list[tuple[Path, str]]:
    causes = (best_match([error]) for error in islice(errors, MAX_ERRORS))
    return [(tuple(cause.absolute_path), cause.message) for cause in causes]


def _unless_nullable(rule: Callable[..., Any]) -> Callable[..., Any]:
    def check(validator: Any, argument: Any, value: Any, schema: Json) -> Any:
        return () if value is None and schema.get("nullable") is True else rule(validator, argument, value, schema)

    return check


def _follow_once(validator: Any, ref: str, value: Any, schema: Json) -> Iterator[ValidationError]:
    """Each member of a recursive union checks the same nested value, which would take exponential time."""
    followed, key = _followed.get(), (id(schema), id(value))
    if key not in followed:
        followed[key] = _causes(Draft202012Validator.VALIDATORS["$ref"](validator, ref, value, schema))
    return (ValidationError(message, path=path) for path, message in followed[key])


def _multiple_of(validator: Any, step: float, value: Any, schema: Json) -> Iterator[ValidationError]:
    """Exact, since in floating point 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and (
        abs(value) == float("inf") or Fraction(str(value)) % Fraction(str(step))
    ):
        yield ValidationError(f"{value} is not a multiple of {step}")


class _Respeller:
    """Gathers the target of every reference under `$defs`, and updates the spellings of older drafts."""

    def __init__(self, schema: Json, draft: Any) -> None:
        self._schema, self._draft = schema, draft
        self._specification = specification_with(draft.ID_OF(draft.META_SCHEMA))
        self._names: dict[int, str] = {}
        self._defs: Json = {}
        self._pending: list[tuple[str, Any]] = []

    def run(self) -> Json:
        resolver = Registry().resolver_with_root(self._specification.create_resource(self._schema))
        root = self._respell(self._schema, resolver)
        while self._pending:
            name, found = self._pending.pop()
            is_flag = isinstance(found.contents, bool)
            self._defs[name] = found.contents if is_flag else self._respell(found.contents, found.resolver)
        return root | {"$defs": self._defs}

    def _respell(self, schema: Json, resolver: Any) -> Json:
        result = {key: value for key, value in schema.items() if key not in _ADDRESSING}
        if isinstance(result.get("items"), list):
            result["prefixItems"] = result.pop("items")
            result["items"] = result.pop("additionalItems", True)
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(result.get(flag), bool) and result.pop(flag):
                result[flag] = result.pop(bound)
        result = rebuild(
            result, lambda part: self._respell(part, resolver.in_subresource(self._specification.create_resource(part)))
        )
        for key in ("$dynamicRef", "$recursiveRef", "$ref"):
            if key in result:
                result.pop(key)
                result["$ref"] = DEFS + self._name(schema[key], resolver)
        return _split_nullable(_split_types(result))

    def _name(self, ref: str, resolver: Any) -> str:
        try:
            found = resolver.lookup(ref)
        except (Unresolvable, ValueError, TypeError, AttributeError):
            raise ConfigError(f"the schema refers to {ref!r}, which it does not hold; nothing is fetched") from None
        if id(found.contents) not in self._names:
            _check(found.contents, self._draft, ref)  # The root's check does not reach under unknown keywords.
            name = re.sub(r"\W", "_", ref.rpartition("/")[2].lstrip("#"), flags=re.ASCII) or "root"
            while name in self._defs:
                name += f"_{len(self._defs)}"
            self._names[id(found.contents)] = name
            self._defs[name] = None
            self._pending.append((name, found))
        return self._names[id(found.contents)]


def _split_nullable(schema: Json) -> Json:
    """OpenAPI's `nullable` as a union. Without its null, the model would have to invent a value."""
    if schema.pop("nullable", None) is not True:
        return schema
    notes = {key: schema.pop(key) for key in ("title", "description", "default") if key in schema}
    return notes | {"anyOf": [schema, {"type": "null"}]}


def _split_types(schema: Json) -> Json:
    """A list of types as a union, in which each member has the keywords that concern it."""
    types = schema.get("type")
    if not isinstance(types, list) or schema.keys() & {"enum", "const", *COMBINATORS}:
        return schema
    members = [
        {"type": kind} | {key: value for key, value in schema.items() if key in _KEYWORDS_BY_TYPE.get(kind, ())}
        for kind in types
    ]
    typed = {"type"}.union(*_KEYWORDS_BY_TYPE.values())
    return {key: value for key, value in schema.items() if key not in typed} | {"anyOf": members}
