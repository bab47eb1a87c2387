"""Finds the JSON in a reply."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from ..._util.jsonio import clean, decode
from .invalid import Invalid, complaint

_FENCE = re.compile(r"^[ \t]*```+[\w \t]*\r?$", re.MULTILINE)
_OPENING = re.compile(r"[{\[]")
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[{}\[\]]')
_MEANT_AS_JSON = re.compile(r'\{\s*"|\[\s*(?:["{\[]|-?[\d.]+\s*,)')


class Digits(float):
    """A number that remembers how it was written."""

    def __init__(self, text: str) -> None:
        self.text = text


def parse(text: str, keep_digits: bool) -> Any:
    """Raises `ValueError` for anything but JSON."""
    value = decode(text)
    return clean(json.loads(text, parse_float=Digits)) if keep_digits else value


def find(text: str, openings: str, keep_digits: bool) -> Any:
    """The one JSON value amid prose: in a code fence, or starting with one of `openings`."""
    values = []
    for index, part in enumerate(_FENCE.split(text)):
        is_fenced = index % 2
        spans = [part.strip().rstrip("`")] if is_fenced else [span for span in _bracketed(part) if span[0] in openings]
        values += _parse_each(spans, keep_digits)
    if len(values) != 1:
        found = f"{len(values)} JSON values" if values else "no JSON of the kind asked for"
        raise Invalid([complaint((), f"the reply holds {found}; send exactly one value and nothing else")])
    return values[0]


def parse_partial(text: str, openings: str) -> Any:
    """The data so far, past any prose before it."""
    if openings and not text.startswith('"'):
        text = text[min((text.index(opening) for opening in openings if opening in text), default=len(text)) :]
    with suppress(ValueError):
        return from_json(clean(text), allow_partial="trailing-strings", allow_inf_nan=False)
    return None


def _parse_each(candidates: list[str], keep_digits: bool) -> list[Any]:
    values = []
    for candidate in candidates:
        try:
            values.append(parse(candidate, keep_digits))
        except ValueError as error:
            # A broken answer must not let an example beside it pass for the answer.
            if _MEANT_AS_JSON.match(candidate):
                raise Invalid([complaint((), f"not valid JSON: {error}")]) from None
    return values


def _bracketed(text: str) -> Iterator[str]:
    """The outermost bracketed spans, so that no part of a broken value is taken for the whole."""
    end = 0
    while opening := _OPENING.search(text, end):
        depth, end = 0, len(text)
        for token in _TOKEN.finditer(text, opening.start()):
            depth += (token[0] in "{[") - (token[0] in "}]")
            if depth == 0:
                end = token.end()
                break
        yield text[opening.start() : end]
