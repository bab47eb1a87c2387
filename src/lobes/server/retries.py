"""`Idempotency-Key` on the routes that act on whatever stands: a retry is about what stood the first time."""

import hashlib
import json
from typing import Annotated

from fastapi import Header, Request

from ..errors import ConfigError
from ..store import Store, check_key, retries
from .identity import CALLER
from .models import Body

Key = Annotated[str | None, Header(description="A retry with the same key does not act again.")]


async def first_seen(store: Store, request: Request, key: str | None, state: str, body: Body | None = None) -> str:
    """`state`, as it was when this request first came. It is stored before the route acts, and outlives a crash."""
    if key is None:
        return state
    scope = request.query_params.get("scope", request.scope[CALLER].scope)
    address = request.scope["path"].rpartition("/")[2], request.path_params, scope
    name, said = (
        _digest(address, check_key(key, "idempotency key")),
        _digest(key, body and body.model_dump(exclude=_unused(body))),
    )
    first_said, first_state = await store.write(lambda tx: retries.first(tx, name, said, state))
    if first_said != said:
        raise ConfigError(f"the idempotency key {key!r} was used for another request")
    return str(first_state)


def _unused(body: Body) -> set[str]:
    """Fields that stored digests may be older than."""
    return {"results", "if_cursor", "note"} - body.model_fields_set


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
