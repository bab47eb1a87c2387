"""A schema for where it is not enforced by grammar: a tool's input, Claude Code's output, or the prompt."""

from collections.abc import Callable

from ..._util.jsonio import Json
from .document import COMBINATORS, DEFS, WIDER_PATTERN, Document, described, is_simple, kind_of, rebuild, walk, wrapped
from .strict import FORMATS

# What drafts 7 and 2020-12 share. The API checks a tool against the newer; Claude Code refuses what the older lacks.
_PORTABLE = {
    *COMBINATORS,
    *("type", "enum", "const", "title", "description", "default", "examples", "not", "if", "then", "else"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("items", "minItems", "maxItems", "uniqueItems", "contains", "minProperties", "maxProperties"),
    *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
}


def loosen(document: Document) -> tuple[Json, bool]:
    """A schema with an object at its root, and whether the caller's value had to be wrapped for that."""
    root = document.inlined_root
    is_wrapped = kind_of(root) not in ("object", "map") or bool(root.keys() & COMBINATORS)
    schema = wrapped(_portable(root)) if is_wrapped else {"type": "object"} | _portable(root)
    return _with_defs(schema, document, _portable), is_wrapped


def in_full(document: Document) -> Json:
    return _with_defs(_unmarked(document.root), document, _unmarked)


def _with_defs(schema: Json, document: Document, change: Callable[[Json], Json]) -> Json:
    defs = {name: change(part) if isinstance(part, dict) else part for name, part in document.defs.items()}
    is_used = any(part.get("$ref", "").startswith(DEFS) for part in walk(schema))
    return schema | {"$defs": defs} if is_used else schema


def _unmarked(schema: Json) -> Json:
    return {key: value for key, value in rebuild(schema, _unmarked).items() if key != WIDER_PATTERN}


def _portable(schema: Json) -> Json:
    result = rebuild({key: value for key, value in schema.items() if key in _PORTABLE}, _portable)
    rules = {
        key: value
        for key, value in schema.items()
        if key not in {*_PORTABLE, "prefixItems", "discriminator", "$comment"} and not key.startswith("x-")
    }
    if rules.get("format") in FORMATS:
        result["format"] = rules.pop("format")
    if "pattern" in rules and is_simple(rules["pattern"]):
        result["pattern"] = rules.pop("pattern")
    note = ""
    if positions := schema.get("prefixItems"):
        members = [_portable(item) if isinstance(item, dict) else item for item in positions]
        rest = result.pop("items", schema.get("maxItems") != len(members))
        if rest is False:
            result.setdefault("maxItems", len(members))
        else:
            members.append({} if rest is True else rest)
        if all(member == members[0] for member in members):
            result["items"] = members[0]
        else:
            result["items"] = {"anyOf": members}
            note = "The items follow the order of anyOf" + ("." if rest is False else ", whose last may repeat.")
    return described(result, rules, note)
