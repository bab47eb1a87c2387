"""Answers of any output type as plain data, for tables and for comparing."""

import re
from typing import Any

from .._util.jsonio import Json


def schema_of(output: Any) -> Json | type[str]:
    """The JSON Schema of an answer once it is `plain`. It is empty if the type has none."""
    if output is str:
        return str
    if isinstance(output, dict):
        return output
    from pydantic import PydanticUserError, TypeAdapter

    try:
        schema = TypeAdapter(output).json_schema(by_alias=False, mode="serialization")
    except PydanticUserError:
        return {}
    if "$ref" in schema:  # A recursive model.
        schema = schema["$defs"][schema["$ref"].rpartition("/")[2]] | {"$defs": schema["$defs"]}
    return schema


def plain(answer: Any) -> Any:
    """As JSON would hold it, with fields under their Python names."""
    if isinstance(answer, str) and type(answer) is str:
        return answer
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(answer, by_alias=False, fallback=str)


def resolved(schema: Any, root: Json) -> Json:
    """What a schema stands for, if it is optional or refers to one of the definitions."""
    if not isinstance(schema, dict):
        return {}
    options = [it for it in schema.get("anyOf", ()) if it != {"type": "null"}]
    found: Any = options[0] if len(options) == 1 and isinstance(options[0], dict) else schema
    if reference := re.fullmatch(r"#/(\$defs|definitions)/([^/]+)", found.get("$ref", "")):
        found = root.get(reference[1], {}).get(reference[2])
    return found if isinstance(found, dict) else {}
