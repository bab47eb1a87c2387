"""The application: the routes, the console's files and the guard around them."""

import asyncio
from collections.abc import Iterable, Sequence
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from .._util.jsonio import Json
from ..errors import LobesError
from ..store.report import costs
from ..workers.roster import Roster
from . import models
from .agents import agent_routes
from .chat import chat_routes
from .dispatch import Dispatcher
from .guard import DATA, HEALTH, Guard
from .identity import authorize, identity_routes, refusal
from .inbox import inbox_routes
from .panels import panel_routes
from .problems import Problem
from .routing import MAX_PAGE, Cursor, Limit, check_query, counted_page

CONSOLE = Path(__file__).with_name("console")
HEALTH_SECONDS = 3

Group = Literal["day", "model", "agent", "scope", "panel", "job"]


def application(
    roster: Roster, dispatcher: Dispatcher, token: str, hosts: Iterable[str] = (), origins: Sequence[str] = ()
) -> ASGIApp:
    app = FastAPI(
        title="lobes",
        version=version("lobes"),
        docs_url=None,  # Both pages load scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={"default": {"model": models.Failure, "description": "An error."}},
        exception_handlers=dict.fromkeys((Problem, LobesError, HTTPException, RequestValidationError), _refuse),
        telemetry={"logs": False, "operation_spans": False},  # Those logs would hold what requests say.
    )
    api = APIRouter(prefix=DATA, dependencies=[Depends(_admit)])
    identity_routes(api, roster.store)
    agent_routes(api, roster, dispatcher)
    chat_routes(api, roster, dispatcher)
    panel_routes(api, roster, dispatcher)
    inbox_routes(api, roster)

    @api.get("/costs", response_model=models.Costs)
    async def get_costs(
        by: Annotated[tuple[Group, ...], Query()] = ("day",),
        since: date | None = None,
        until: date | None = None,
        limit: Limit = MAX_PAGE,
        cursor: Cursor = None,
    ) -> Json:
        """What the whole store has spent, and what caching and batches saved. Days are in UTC."""
        report = await costs(roster.store, by=by, since=since, until=until)
        total, *rows = (it.to_json() | {"key": it.key} for it in (report.total, *report.rows))
        return counted_page(rows, limit, cursor) | {"total": total}

    app.include_router(api)

    @app.get(HEALTH)
    async def check_health() -> models.Health:
        """200 while the store answers. It needs no token."""
        try:
            await asyncio.wait_for(roster.store.read(lambda tx: tx.value("SELECT 1")), HEALTH_SECONDS)
        except TimeoutError:
            raise Problem(503, "store_error", "the store does not answer") from None
        return models.Health(status="ok")

    app.exception_handler(Exception)(_leave_to_the_guard)
    app.router.default = _console
    _describe_token(app.openapi())
    guard = Guard(app, roster.store, token, hosts, origins)
    if not origins:
        return guard
    return CORSMiddleware(guard, origins, ("GET", "POST"), ["*"], expose_headers=["retry-after"])


async def _admit(request: Request) -> None:
    authorize(request)
    check_query(request)


_files = StaticFiles(directory=CONSOLE, html=True, check_dir=False)


async def _console(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["path"].startswith(DATA):
        raise Problem(404, "not_found", "there is no such route; a slash inside an id is written %2F")
    await _files(scope, receive, send)


async def _refuse(request: Request, error: Exception) -> Response:
    return refusal(request.scope, error)


async def _leave_to_the_guard(request: Request, error: Exception) -> Response:
    raise error


def _describe_token(description: Json) -> None:
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in description["paths"].items():
        for operation in operations.values():
            operation["security"] = [{"token": []}] if path.startswith(DATA) else []
