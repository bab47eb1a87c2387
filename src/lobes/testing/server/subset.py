"""The part of JSON Schema that the API can compile into a grammar, and its limits."""

import re

from ...core.models import Model
from .fit import lookup, types_of
from .script import Json, Request, invalid
from .tool_rules import all_tools

TYPES = {"object", "array", "string", "integer", "number", "boolean", "null"}
FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"}
SHAPING = {"type", "enum", "const", "anyOf", "allOf", "$ref"}
ACCEPTED = SHAPING | {
    *("properties", "required", "additionalProperties", "items", "minItems", "pattern", "format", "default"),
    *("$defs", "definitions", "$schema", "$id", "$comment"),
    *("title", "description", "examples", "deprecated", "readOnly", "writeOnly"),
}
REFUSED = {
    *("oneOf", "not", "if", "then", "else", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("maxItems", "uniqueItems", "prefixItems", "contains", "minContains", "maxContains", "unevaluatedItems"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties", "dependentRequired", "dependentSchemas"),
}
REFUSE_UNKNOWN_KEYWORDS = {"claude/opus/v5.6", "claude/sonnet/v5.6"}
LARGE_REPEAT = 1000
"""The API does not say how large a repeat is too large."""
REGEX_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!]|\(\?P=|\{\d*,?\d*\}")


def check_schemas(request: Request, model: Model) -> None:
    strict = {
        tool["name"]: (f"tools.{i}.custom.input_schema", tool["input_schema"])
        for i, tool in enumerate(all_tools(request))
        if tool.get("strict") and "input_schema" in tool and "name" in tool
    }
    schemas = [
        *strict.values(),
        *([("output_config.format.schema", request.schema)] if request.schema is not None else []),
    ]
    if schemas and model.known and not model.strict:
        raise invalid(f"'{model.id}' does not support output format or strict tools.")
    compiled = [Compiler(path, schema, model) for path, schema in schemas]
    if limits := model.strict:
        for what, count, most in (
            ("strict tools", len(strict), limits.tools),
            ("optional parameters", sum(each.optional for each in compiled), limits.optional),
            ("parameters with union types", sum(each.unions for each in compiled), limits.unions),
        ):
            if most is not None and count > most:
                raise invalid(f"Schemas contain too many {what} ({count}); the limit is {most}.")


class Compiler:
    """Walks one schema, and counts its optional and union-typed parameters, apart from those behind a `$ref`."""

    def __init__(self, path: str, root: Json, model: Model) -> None:
        self.path, self.root, self.model = path, root, model
        self.optional = self.unions = 0
        self._open: set[str] = set()
        self._done: set[str] = set()
        try:
            self._walk(root)
        except (TypeError, AttributeError):
            raise invalid(f"{path}: JSON schema is invalid. It must match JSON Schema draft 2020-12") from None

    def _refuse_if(self, wrong: object, why: str) -> None:
        if wrong:
            raise invalid(f"{self.path}: {why}")

    def _walk(self, schema: Json) -> None:
        self._check_keywords(schema)
        for name, child in schema.get("properties", {}).items():
            if not self._open:
                self.optional += name not in schema.get("required", ())
                self.unions += "anyOf" in child or len(types_of(child)) > 1
            self._walk(child)
        for child in (*schema.get("anyOf", ()), *schema.get("allOf", ())):
            self._walk(child)
        if schema.get("items", {}) != {}:
            self._walk(schema["items"])
        if (ref := schema.get("$ref")) and ref not in self._done:
            self._refuse_if(ref in self._open, f"Recursive schemas are not supported: {ref}")
            self._refuse_if(lookup(ref, self.root) is None, f"Reference '{ref}' is external or does not resolve")
            self._open.add(ref)
            self._walk(lookup(ref, self.root))
            self._open.remove(ref)
            self._done.add(ref)

    def _check_keywords(self, schema: Json) -> None:
        refuse_if, types = self._refuse_if, types_of(schema)
        unknown = schema.keys() - ACCEPTED
        refused = unknown if self.model.slug in REFUSE_UNKNOWN_KEYWORDS else unknown & REFUSED
        refuse_if(refused, f"properties {', '.join(sorted(refused))} are not supported")
        refuse_if(not schema.keys() & SHAPING, "Schema type is missing")
        refuse_if(types - TYPES, f"type {schema.get('type')!r} is not supported")
        refuse_if("anyOf" in schema and (types or "properties" in schema), "'anyOf' cannot be beside other keywords")
        refuse_if(
            schema.get("additionalProperties", "object" in types) is not False,
            "For 'object' type, 'additionalProperties' must be explicitly set to false",
        )
        refuse_if(schema.get("minItems", 0) not in (0, 1), "'minItems' values other than 0 or 1 are not supported")
        refuse_if(schema.get("format", "date") not in FORMATS, f"format {schema.get('format')!r} is not supported")
        values = [*schema.get("enum", ()), schema.get("const")]
        refuse_if(any(isinstance(value, dict | list) for value in values), "'enum' and 'const' take only scalars")
        if len(members := schema.get("allOf", ())) > 1:
            refuse_if(any(each.keys() & {"$ref", "anyOf", "allOf"} for each in members), "'allOf' is too complex")
            refuse_if(len({frozenset(types_of(each)) for each in members if "type" in each}) > 1, "'allOf' conflicts")
        for piece in REGEX_PIECE.findall(schema.get("pattern", "")):
            refuse_if(_too_rich(piece), f"Unsupported regex feature in pattern: {piece}")


def _too_rich(piece: str) -> bool:
    if piece[0] == "{":
        return any(int(count) > LARGE_REPEAT for count in re.findall(r"\d+", piece))
    return piece[0] == "(" or (piece[0] == "\\" and piece[1] in "123456789kbB")
