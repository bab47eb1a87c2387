"""Signed, expiring tokens for people and customers. Nothing here needs a running server."""

import hashlib
import json
import math
import secrets
import time
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from .._util import extras
from .._util.jsonio import Json
from .._util.sync import blocking
from ..errors import ConfigError
from ..store import Store, StoreSpec, Tx, check_key, need_store, open_store, tokens
from ..wire import as_dollars

CUSTOMER_SECONDS = 60 * 60
PERSON_SECONDS = 30 * 24 * 60 * 60
ALGORITHM = "HS256"
KEY = "tokens"


@dataclass(frozen=True, slots=True)
class Identity:
    """Who has sent a request, by its token."""

    kind: Literal["backend", "person", "customer"]
    name: str | None = None
    read_only: bool = False
    agent: str | None = None
    scope: str | None = None
    budget: Decimal | None = None
    """Dollars that a customer's scope may have spent."""

    def by(self, claimed: str | None) -> str | None:
        """The name to record with a decision: a person's own, or the one that a back end gives."""
        return claimed if self.kind == "backend" else self.name


class InvalidTokenError(ConfigError):
    """The token is not one of this store's, has expired or was revoked."""


async def token(
    *,
    store: StoreSpec = None,
    name: str | None = None,
    read_only: bool = False,
    agent: str | None = None,
    scope: str | None = None,
    budget: float | Decimal | None = None,
    expires: float | None = None,
) -> str:
    """Make a token for the servers on a store: a person's, given `name`, or a customer's, given `agent` and `scope`.

    Args:
        name: Recorded with each of the person's decisions.
        read_only: The person can see everything, and change nothing.
        budget: The customer's turns stop once the agent has spent so many dollars in the scope, on any token.
        expires: Seconds from now. By default an hour for a customer, and 30 days for a person.
    """
    claims = _holder(name, agent, scope)
    if read_only and name is None:
        raise ConfigError("only a person's token can be read-only")
    if budget is not None and name is not None:
        raise ConfigError("only a customer's token can have a budget")
    if expires is None:
        expires = CUSTOMER_SECONDS if name is None else PERSON_SECONDS
    if isinstance(expires, bool) or not isinstance(expires, int | float) or not 0 < expires < math.inf:
        raise ConfigError(f"expires is a number of seconds above 0, not {expires!r}")
    claims |= {"read_only": True} if read_only else {}
    claims |= {} if budget is None else {"budget": str(as_dollars(budget))}
    extras.require("serve", "jwt")
    import jwt

    shared = _store(store)
    key, after = await shared.read(lambda tx: (tokens.find_key(tx, KEY), tokens.last_revocation(tx)))
    key = key or await shared.write(lambda tx: tokens.make_key(tx, KEY))
    claims |= {"jti": secrets.token_urlsafe(12), "exp": math.ceil(time.time() + expires), "after": after}
    return jwt.encode(claims, key, ALGORITHM)


async def revoke(
    token: str | None = None,
    *,
    store: StoreSpec = None,
    name: str | None = None,
    agent: str | None = None,
    scope: str | None = None,
    everyone: bool = False,
) -> None:
    """End one token, or all that a person, a customer or `everyone` has now. It holds at once, on every server."""
    if (token is not None) + (name is not None or agent is not None or scope is not None) + everyone != 1:
        raise ConfigError("say what to revoke: one token, a name, an agent and a scope, or everyone")
    shared = _store(store)
    if token is not None:
        key = await shared.read(lambda tx: tokens.find_key(tx, KEY))
        subject = {"jti": _claims(token.strip(), key, expiring=False)["jti"]}
    else:
        subject = {} if everyone else _holder(name, agent, scope)
    await shared.write(lambda tx: tokens.revoke(tx, _digest(subject)))


token_sync = blocking(token)
revoke_sync = blocking(revoke)


async def identify(store: Store, token: str) -> Identity:
    """Whose token this is. Raises `InvalidTokenError`."""

    def work(tx: Tx) -> Identity:
        claims = _claims(token, tokens.find_key(tx, KEY))
        name, agent, scope = claims.get("sub"), claims.get("agent"), claims.get("scope")
        subjects: list[Json] = [{}, {"jti": claims["jti"]}, _holder(name, agent, scope)]
        if tokens.is_revoked(tx, [*map(_digest, subjects)], claims["after"]):
            raise InvalidTokenError("the token has been revoked")
        if name is not None:
            return Identity("person", name, claims.get("read_only", False))
        budget = Decimal(claims["budget"]) if "budget" in claims else None
        return Identity("customer", agent=agent, scope=scope, budget=budget)

    return await store.read(work)


def _store(store: StoreSpec) -> Store:
    return need_store(open_store(store), "a token")


def _holder(name: str | None, agent: str | None, scope: str | None) -> Json:
    if name is not None and agent is None and scope is None:
        return {"sub": check_key(name, "name")}
    if name is None and agent is not None and scope is not None:
        return {"agent": check_key(agent, "agent's name"), "scope": check_key(scope, "scope")}
    raise ConfigError("a token is a person's, with a name, or a customer's, with an agent and a scope")


def _claims(token: str, key: str | None, expiring: bool = True) -> Json:
    extras.require("serve", "jwt")
    import jwt

    try:
        if key is not None:
            return jwt.decode(token, key, [ALGORITHM], {"require": ["exp", "jti", "after"], "verify_exp": expiring})
    except jwt.ExpiredSignatureError:
        raise InvalidTokenError("the token has expired") from None
    except (jwt.InvalidTokenError, UnicodeError):
        pass
    raise InvalidTokenError("the token is not valid here")


def _digest(subject: Json) -> str:
    return hashlib.sha256(json.dumps(subject, sort_keys=True).encode()).hexdigest()
