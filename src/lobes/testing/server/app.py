"""The routes, and what they share: credentials, request ids and error bodies."""

import asyncio

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic_core import from_json

from .api import Api
from .compose import new_id
from .delivery import drop, json_response, send_json, send_stream, stall
from .script import Failure, Json, Rejection, Request, invalid

MAX_BODY = 128 * 2**20


async def read_json(http: web.Request) -> Json:
    try:
        body = from_json(await http.read(), allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise invalid(f"The request body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise invalid("The request body must be a JSON object")
    return body


def application(api: Api) -> web.Application:
    @web.middleware
    async def guard(http: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            key = http.headers.get("x-api-key") or http.headers.get("authorization", "").removeprefix("Bearer").strip()
            if not key or api.settings.api_key not in (None, key):
                raise Rejection(401, "invalid x-api-key" if key else "x-api-key header is required")
            return await handler(http)
        except Failure as failure:
            await asyncio.sleep(failure.delay)
            if isinstance(failure.status, str):
                await (drop(http) if failure.status == "drop" else stall())
            headers = {"request-id": new_id("req"), **failure.headers}
            if failure.retry_after is not None:
                headers["retry-after"] = f"{failure.retry_after:g}"
            return json_response(failure.body() | {"request_id": headers["request-id"]}, int(failure.status), headers)

    async def messages(http: web.Request) -> web.StreamResponse:
        request = Request(await read_json(http), http.headers)
        answer = api.answer(request)
        if answer.reply.delay:
            await asyncio.sleep(answer.reply.delay)
        api.begin(request, answer)
        send = send_stream if request.get("stream") else send_json
        return await send(http, answer.message, answer.reply, {"request-id": new_id("req"), **answer.reply.headers})

    app = web.Application(middlewares=[guard], client_max_size=MAX_BODY)
    app.router.add_post("/v1/messages", messages)
    return app
