"""Who is calling, and what each kind of caller may reach.

A route is closed to customers, and one that is not a GET is closed to read-only people, unless it is marked here.
"""

import hmac
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Query, Request, Response

from ..store import Store
from . import models, tokens
from .problems import Problem, problem_of
from .tokens import Identity, InvalidTokenError

Route = TypeVar("Route", bound=Callable[..., Any])

CALLER = "lobes.caller"
"""Where the guard leaves the caller in a request's ASGI scope."""
BACKEND = Identity("backend")


def for_customers(route: Route) -> Route:
    """Open a route to customers. It must take its scope as `Scope`, and answer through `ui.customers`."""
    vars(route)["for_customers"] = True
    return route


def changes_nothing(route: Route) -> Route:
    """Open a POST to read-only people."""
    vars(route)["changes_nothing"] = True
    return route


def for_backends(route: Route) -> Route:
    """Close a route to people too."""
    vars(route)["for_backends"] = True
    return route


async def authenticate(store: Store, backend_token: bytes, authorization: str) -> Identity:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer" or not (token := token.strip()):
        raise Problem(401, "unauthorized", "send a token as `Authorization: Bearer TOKEN`")
    if hmac.compare_digest(token.encode(), backend_token):
        return BACKEND
    try:
        return await tokens.identify(store, token)
    except InvalidTokenError as error:
        raise Problem(401, "unauthorized", str(error)) from None


def authorize(request: Request) -> None:
    """Every route under /v1 passes this."""
    caller: Identity = request.scope[CALLER]
    marks = vars(request.scope["route"].endpoint)
    if caller.kind == "customer":
        if "for_customers" not in marks:
            raise forbidden("a customer's token cannot be used here")
        if request.path_params.get("name", caller.agent) != caller.agent:
            raise forbidden("the token is for another agent")
        if request.query_params.get("scope", caller.scope) != caller.scope:
            raise forbidden("the token is for another scope")
    elif caller.kind == "person":
        if "for_backends" in marks:
            raise forbidden("only a back end can do this")
        if caller.read_only and request.method != "GET" and "changes_nothing" not in marks:
            raise forbidden("you can read here, and cannot change anything")


def refusal(scope: Mapping[str, Any], error: Exception) -> Response:
    """The response to an error, with no more of its cause than the caller may know."""
    problem = problem_of(error)
    return (problem.for_customers() if scope.get(CALLER, BACKEND).kind == "customer" else problem).response()


def forbidden(message: str) -> Problem:
    return Problem(403, "forbidden", message)


async def _caller(request: Request) -> Identity:
    caller: Identity = request.scope[CALLER]
    return caller


async def _scope(
    request: Request,
    scope: Annotated[
        str | None, Query(description="The tenant. No scope is a scope of its own. A customer's token gives it.")
    ] = None,
) -> str | None:
    caller: Identity = request.scope[CALLER]
    return caller.scope if caller.kind == "customer" else scope


Caller = Annotated[Identity, Depends(_caller)]
Scope = Annotated[str | None, Depends(_scope)]


def identity_routes(api: APIRouter, store: Store) -> None:
    @api.get("/me")
    @for_customers
    async def get_me(caller: Caller) -> models.Me:
        """Whose token this is."""
        return models.Me.model_validate(caller, from_attributes=True)

    @api.post("/tokens")
    @for_backends
    async def make_token(wanted: models.NewToken) -> models.Token:
        """Make a person's token or a customer's, as `lobes token` does."""
        return models.Token(token=await tokens.token(store=store, **wanted.model_dump()))

    @api.post("/revocations", status_code=204)
    @for_backends
    async def revoke_tokens(ended: models.Revocation) -> None:
        """End one token, or all that a person or a customer has now."""
        await tokens.revoke(store=store, **ended.model_dump())
