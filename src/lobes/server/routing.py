"""What the routes share."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, unquote

from fastapi import Query, Request
from starlette.convertors import Convertor, register_url_convertor

from .._util.jsonio import Json
from ..errors import ConfigError

T = TypeVar("T")

PAGE, MAX_PAGE = 50, 200

Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]


class _Quoted(Convertor[str]):
    """`{id:quoted}` is one percent-encoded segment. The guard leaves the path encoded."""

    regex = "[^/]+"

    def convert(self, value: str) -> str:
        return unquote(value)

    def to_string(self, value: str) -> str:
        return quote(value, safe="")


register_url_convertor("quoted", _Quoted())


def check_query(request: Request) -> None:
    """A misspelled or repeated `scope` would otherwise put a tenant's message into another's session."""
    route = request.scope["route"].dependant
    known = [field.alias for taker in (route, *route.dependencies) for field in taker.query_params]
    for name in request.query_params:
        if name not in known:
            raise ConfigError(f"this route has no parameter {name!r:.80}: it takes {', '.join(known) or 'none'}")
        if name != "by" and len(request.query_params.getlist(name)) > 1:
            raise ConfigError(f"the parameter {name} is given more than once")


def page(rows: Sequence[T], limit: int, show: Callable[[T], Json], cursor: Callable[[T], Any]) -> Json:
    """`rows` has one more than `limit` if another page follows."""
    following = str(cursor(rows[limit - 1])) if len(rows) > limit else None
    return {"data": [show(row) for row in rows[:limit]], "next": following}


def counted_page(rows: Sequence[Json], limit: int, cursor: str | None) -> Json:
    start = number_in(cursor)
    return page(rows[start : start + limit + 1], limit, dict, lambda _: start + limit)


def number_in(cursor: str | None) -> int:
    if cursor is not None and not re.fullmatch("[0-9]{1,18}", cursor):
        raise ConfigError("the cursor must be the `next` of an earlier page")
    return int(cursor or 0)
