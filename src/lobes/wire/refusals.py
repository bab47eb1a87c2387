"""What an endpoint has refused, so that it is asked for a feature once and not once a row."""

import asyncio
import re
import time
import weakref
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from .._util.jsonio import Json, encode
from ..errors import APIError

SCOUT_SECONDS = 5
"""How long requests wait to hear whether the first of their kind is refused. A refusal comes quickly."""
REMEMBERED_SECONDS = 3600
_MAX_REMEMBERED = 1000

_SCHEMA = (
    r"(?i)too complex for compilation|grammar is too large|output_config|json_schema"
    r"|structured.output|(output|response).format"
)
_NO_SCHEMAS = (
    r"(?i)(disallowed feature|not support) structured.output|structured.outputs? (is |are )?not (supported|enabled)"
    r"|output_config(\.format)?: Extra inputs"
)
_STRICT = r"(?i)\bstrict\b|structured.output|too complex for compilation|grammar is too large"
_NO_STRICT = r"\.strict: Extra inputs"


def is_about_schema(error: APIError) -> bool:
    return error.status in (400, 422) and bool(re.search(_SCHEMA, str(error))) and "effort" not in str(error)


def is_about_strict_tools(error: APIError) -> bool:
    return error.status in (400, 422) and bool(re.search(_STRICT, str(error))) and "citation" not in str(error).lower()


class Features(NamedTuple):
    """What a request asks for that an endpoint may lack."""

    model: str
    schema: Json | None
    strict_tools: bool
    betas: Sequence[str]


class Refusals:
    """One endpoint's. Any thread's event loop may use it."""

    def __init__(self) -> None:
        self._errors: dict[tuple[str, Hashable], tuple[float, str, int | None, str | None]] = {}
        self._scouts: dict[str, float] = {}
        """By model, until when the first request with a schema is waited for."""

    async def wait_for_scout(self, model: str) -> None:
        if model not in self._scouts:
            self._scouts[model] = time.monotonic() + SCOUT_SECONDS
            return
        while time.monotonic() < self._scouts[model]:
            await asyncio.sleep(0.02)

    def check(self, asked: Features) -> None:
        """Raises the error that the endpoint is known to give."""
        if not self._errors:
            return
        keys: list[Hashable] = [*asked.betas, *(["strict tools"] if asked.strict_tools else ())]
        for key in keys + (["any schema", encode(asked.schema)] if asked.schema else []):
            until, text, status, kind = self._errors.get((asked.model, key), (0, "", None, None))
            if time.monotonic() < until:
                raise APIError(text, status=status, type=kind)

    def learn(self, asked: Features, error: BaseException | None) -> None:
        """Take in how a request ended."""
        if isinstance(error, APIError) and error.status in (400, 422):
            if len(self._errors) >= _MAX_REMEMBERED:
                self._errors.clear()
            for key in _refused(asked, error):
                self._errors[asked.model, key] = (
                    time.monotonic() + REMEMBERED_SECONDS,
                    str(error),
                    error.status,
                    error.type,
                )
        if asked.schema or asked.strict_tools:
            self._scouts[asked.model] = 0


_shared: weakref.WeakValueDictionary[Hashable, Refusals] = weakref.WeakValueDictionary()


def refusals_of(endpoint: Hashable) -> Refusals:
    """Shared, since a program may make a new `Claude` for each row or web request."""
    return _shared.setdefault(endpoint, Refusals())


def _refused(asked: Features, error: APIError) -> list[Hashable]:
    text = str(error)
    keys: list[Hashable] = [beta for beta in asked.betas if beta in text and "anthropic-beta" in text.replace("_", "-")]
    if "citation" in text.lower():  # That is about this request's documents.
        return keys
    if (
        asked.strict_tools
        and is_about_strict_tools(error)
        and (re.search(_NO_STRICT, text) or re.search(_NO_SCHEMAS, text))
    ):
        keys.append("strict tools")
    if asked.schema and is_about_schema(error):
        if re.search(_NO_SCHEMAS, text):
            keys.append("any schema")
        elif not asked.strict_tools:
            keys.append(encode(asked.schema))
    return keys
