"""A schema in a few words, such as `team: billing|shipping, urgent: bool, tags: [str], due: date?`."""

import re

from .._util.jsonio import Json
from ..errors import ConfigError

MAX_DEPTH = 8

_SPELLINGS = {
    "string": "str string text",
    "integer": "int integer",
    "number": "float number",
    "boolean": "bool boolean",
}
_TYPES: dict[str, Json] = {word: {"type": kind} for kind, words in _SPELLINGS.items() for word in words.split()}
_TYPES["date"] = {"type": "string", "format": "date"}


def is_short_schema(text: str) -> bool:
    """A mistyped file name is not one."""
    return text.strip().lower() in _TYPES or bool(re.search(r"[,|\[]|:(?![\\/])", text) and not text.endswith(".json"))


def short_schema(text: str) -> Json:
    is_object = len(_split(text, ",")) > 1 or len(_split(text, ":")) > 1
    return _object(text, 0) if is_object else _value(text, 0)


def _object(text: str, depth: int) -> Json:
    fields: Json = {}
    for field in filter(None, _split(text, ",")):
        name, colon, kind = (part.strip() for part in field.partition(":"))
        if not name or name in fields or re.search(r"[|\[\]{}\"]", name):
            raise _fault(f"{field!r} needs a name of its own")
        if not colon and len(name.split()) > 1 and name.split()[-1].lower() in _TYPES:
            raise _fault(f"{field!r} needs a colon before its type")
        fields[name] = _value(kind if colon else "str", depth)
    if not fields:
        raise _fault("it names no field")
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _value(text: str, depth: int) -> Json:
    text = text.strip()
    if depth > MAX_DEPTH:
        raise _fault("it is nested too deeply")
    options = _split(text, "|")
    if text.endswith("?") or (len(options) > 1 and options[-1] in ("null", "None")):
        rest = text[:-1] if text.endswith("?") else "|".join(options[:-1])
        return {"anyOf": [_value(rest, depth + 1), {"type": "null"}]}
    if len(options) > 1:
        if not all(options) or any(re.search(r"[\[\]{}]", option) for option in options):
            raise _fault(f"{text!r} is not a choice of words")
        return _choice(list(dict.fromkeys(option.strip("\"'") for option in options)))
    if inner := re.fullmatch(r"(?:list)?\[(.*)\]", text, re.DOTALL):
        return {"type": "array", "items": _value(inner[1], depth + 1)}
    if inner := re.fullmatch(r"\{(.*)\}", text, re.DOTALL):
        return _object(inner[1], depth + 1)
    if text.lower() not in _TYPES:
        raise _fault(f"{text!r} is not a type")
    return dict(_TYPES[text.lower()])


def _choice(options: list[str]) -> Json:
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", option) for option in options):
        return {"type": "integer", "enum": list(map(int, options))}
    return {"type": "string", "enum": options}


def _split(text: str, mark: str) -> list[str]:
    """At each `mark` that is outside all brackets."""
    parts, start, depth = [], 0, 0
    for at, letter in enumerate(text):
        depth += (letter in "[{") - (letter in "]}")
        if letter == mark and not depth:
            parts.append(text[start:at].strip())
            start = at + 1
    if depth:
        raise _fault("its brackets do not match")
    return [*parts, text[start:].strip()]


def _fault(what: str) -> ConfigError:
    return ConfigError(
        f"in --schema, {what}. Write it like 'team: billing|shipping, urgent: bool, tags: [str], due: date?'; "
        "the types are str, int, float, bool and date"
    )
