"""The routes, and what they share: credentials, the API version, request ids and error bodies."""

import asyncio
from email.utils import formatdate

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic_core import from_json

from ...core.models import MODELS
from . import catalog
from .api import Api
from .batches import BatchQueue
from .delivery import drop, encode, json_response, send_json, send_stream, stall
from .files import LIFETIMES
from .platforms import ABSENT, AWS_STREAM, cloud_request, error_body
from .rules import NEW_VERSION, OLD_VERSION, model_for
from .script import Failure, Json, Rejection, Request, invalid, new_id
from .settings import Platform

MAX_BODY, MAX_BATCH_BODY, MAX_FILE = 128 * 2**20, 256 * 2**20, 500 * 2**20


async def _read(http: web.Request, limit: int = MAX_BODY) -> Json:
    try:
        body = from_json(await http.clone(client_max_size=limit).read(), allow_inf_nan=False, cache_strings="keys")
    except web.HTTPRequestEntityTooLarge:
        raise Rejection(413, "Request exceeds the maximum size") from None
    except ValueError as error:
        surrogate = "surrogate" in str(error) or "end of hex escape" in str(error)
        cause = "no low surrogate in string" if surrogate else error
        raise invalid(f"The request body is not valid JSON: {cause}") from None
    if not isinstance(body, dict):
        raise invalid("The request body must be a JSON object")
    return body


def _page(http: web.Request, items: list[Json], cursor: str = "after_id") -> web.Response:
    ids, query = [item["id"] for item in items], http.query
    try:
        limit = range(1, 1001).index(int(query.get("limit", 20))) + 1
        if "before_id" in query:
            rest = items[: ids.index(query["before_id"])]
            page = rest[-limit:]
        else:
            rest = items[ids.index(query[cursor]) + 1 :] if cursor in query else items
            page = rest[:limit]
    except ValueError:
        raise invalid(f"`limit` is from 1 to 1000, and `before_id` and `{cursor}` name listed items") from None
    first, last = (page[0]["id"], page[-1]["id"]) if page else (None, None)
    if cursor == "page":
        return json_response({"data": page, "next_page": last if len(rest) > limit else None})
    return json_response({"data": page, "has_more": len(rest) > limit, "first_id": first, "last_id": last})


async def _refuse(http: web.Request, failure: Failure, platform: Platform) -> web.Response:
    await asyncio.sleep(failure.delay)
    if isinstance(failure.status, str):
        await (drop(http) if failure.status == "drop" else stall())
    headers = {"request-id": new_id("req"), **failure.headers}
    if failure.retry_after is not None:
        headers["retry-after"] = f"{failure.retry_after:g}"
    return json_response(error_body(failure, headers["request-id"], platform), int(failure.status), headers)


class Routes:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.queue = BatchQueue(api)

    async def _stamp(self, _: web.Request, response: web.StreamResponse) -> None:
        response.headers.setdefault("request-id", new_id("req"))
        if self.api.skipped:
            response.headers["Date"] = formatdate(self.api.now(), usegmt=True)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self.guard])
        app.on_response_prepare.append(self._stamp)
        app.add_routes(
            [
                web.post("/v1/messages", self.message),
                web.post("/model/{model:.+}/{method:invoke(-with-response-stream)?}", self.message),
                web.post(
                    "/projects/{project}/locations/{region}/publishers/anthropic/models/{model}:{method}", self.message
                ),
                web.post("/v1/messages/count_tokens", self.count_tokens),
                web.post("/v1/messages/batches", self.create_batch),
                web.get("/v1/messages/batches", self.list_batches),
                web.get("/v1/messages/batches/{id}", self.get_batch),
                web.post("/v1/messages/batches/{id}/cancel", self.cancel_batch),
                web.get("/v1/messages/batches/{id}/results", self.batch_results),
                web.post("/v1/files", self.upload_file),
                web.get("/v1/files", self.list_files),
                web.get("/v1/files/{id}", self.get_file),
                web.delete("/v1/files/{id}", self.delete_file),
                web.get("/v1/files/{id}/content", self.download_file),
                web.get("/v1/models", self.list_models),
                web.get("/v1/models/{id}", self.get_model),
            ]
        )
        return app

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        platform = self.api.settings.platform
        try:
            key = (
                request.headers.get("x-api-key")
                or request.headers.get("api-key")
                or request.headers.get("authorization", "").removeprefix("Bearer").strip()
            )
            if not key or self.api.settings.api_key not in (None, key):
                raise Rejection(401, "invalid x-api-key" if key else "x-api-key header is required")
            if request.path.startswith(ABSENT[platform]):
                raise Rejection(404, "Not found")
            version = request.headers.get("anthropic-version")
            if version not in (OLD_VERSION, NEW_VERSION) and "model" not in request.match_info:
                why = f'"{version}" is not a valid version' if version else "header is required"
                raise invalid(f"anthropic-version: {why}")
            return await handler(request)
        except web.HTTPClientError as error:
            return await _refuse(request, Rejection(error.status, error.reason), platform)
        except Failure as failure:
            return await _refuse(request, failure, platform)

    async def message(self, http: web.Request) -> web.StreamResponse:
        body, model = await _read(http), http.match_info.get("model")
        if model and http.path.endswith(AWS_STREAM):
            body["stream"] = True
        request = cloud_request(body, http.headers, model) if model else Request(body, http.headers)
        answer = self.api.answer(request)
        if answer.reply.delay:
            await asyncio.sleep(answer.reply.delay)
        self.api.begin(request, answer)
        send = send_stream if request.get("stream") else send_json
        try:
            return await send(http, answer)
        except ConnectionError:  # The client has gone, which is no fault of the server's to log.
            return web.Response(status=499)

    async def count_tokens(self, http: web.Request) -> web.Response:
        return json_response({"input_tokens": self.api.count_tokens(Request(await _read(http), http.headers))})

    async def create_batch(self, http: web.Request) -> web.Response:
        body, faults = await _read(http, MAX_BATCH_BODY), self.api.settings.batching.creation_faults
        fault = faults.pop(0) if faults else None
        if isinstance(fault, Failure):
            raise fault
        batch = self.queue.create(body, http.headers)
        if fault:
            await drop(http)
        return json_response(batch.describe(str(http.url.origin())))

    async def list_batches(self, http: web.Request) -> web.Response:
        return _page(http, [batch.describe(str(http.url.origin())) for batch in self.queue.newest_first()])

    async def get_batch(self, http: web.Request) -> web.Response:
        return json_response(self.queue.get(http.match_info["id"]).describe(str(http.url.origin())))

    async def cancel_batch(self, http: web.Request) -> web.Response:
        return json_response(self.queue.cancel(http.match_info["id"]).describe(str(http.url.origin())))

    async def batch_results(self, http: web.Request) -> web.Response:
        lines = b"".join(encode(row) + b"\n" for row in self.queue.results(http.match_info["id"]))
        return web.Response(body=lines, content_type="application/x-jsonl")

    async def upload_file(self, http: web.Request) -> web.Response:
        try:
            form = await http.clone(client_max_size=MAX_FILE).post()
        except ValueError as error:
            raise invalid(f"The request body is not valid multipart: {error}") from None
        sent, lifetime = form.get("file"), str(form.get("expires_in_seconds", ""))
        if not isinstance(sent, web.FileField):
            raise invalid("file: Field required")
        with sent.file:
            data = sent.file.read()
        if lifetime and not (lifetime.isdecimal() and int(lifetime) in LIFETIMES):
            raise invalid(f"expires_in_seconds: must be from {LIFETIMES[0]} to {LIFETIMES[-1]}")
        media_type = None if sent.content_type == "application/octet-stream" else sent.content_type
        file = self.api.files.add(sent.filename, data, media_type, made=False, lifetime=int(lifetime or 0) or None)
        return json_response(file.describe())

    async def list_files(self, http: web.Request) -> web.Response:
        ids = http.query.getall("ids", []) + http.query.getall("ids[]", [])
        files = [file.describe() for file in reversed(self.api.files.values()) if not ids or file.id in ids]
        return _page(http, files, cursor="page")

    async def get_file(self, http: web.Request) -> web.Response:
        return json_response(self.api.files.find(http.match_info["id"]).describe())

    async def delete_file(self, http: web.Request) -> web.Response:
        file = self.api.files.pop(self.api.files.find(http.match_info["id"]).id)
        return json_response({"id": file.id, "type": "file_deleted"})

    async def download_file(self, http: web.Request) -> web.Response:
        file = self.api.files.download(http.match_info["id"])
        return web.Response(body=file.data, headers={"content-type": file.media_type})

    async def list_models(self, http: web.Request) -> web.Response:
        return _page(http, [catalog.describe(model) for model in MODELS if model.status != "retired"])

    async def get_model(self, http: web.Request) -> web.Response:
        return json_response(catalog.describe(model_for(http.match_info["id"], self.api.settings)))
