"""The Message Batches endpoints, through the official SDK."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2

from .._util.jsonio import Json, decode
from ..core.models.platforms import PLATFORMS
from ..errors import APIError, ConfigError
from ..wire import Claude
from ..wire.retry import retrying

R = TypeVar("R")

PATH = "/v1/messages/batches"
TIMEOUT_SECONDS = 600
PAGE = 100


class BatchApi:
    def __init__(self, claude: Claude) -> None:
        self.sdk = claude.route.sdk()
        self._claude = claude
        if not PLATFORMS[self.sdk.platform].batches:
            raise ConfigError(f"Message Batches are not served on {self.sdk.platform}: leave out batch=True")

    async def create(self, body: bytes, betas: Sequence[str]) -> str:
        """One attempt: creation has no idempotency key."""
        options = _options(headers={"anthropic-beta": ",".join(betas)} if betas else {})
        response = await self.sdk.call(lambda it: it.post(PATH, cast_to=httpx2.Response, content=body, options=options))
        id: str = _parsed(response.content, "id")["id"]
        return id

    async def has_ended(self, id: str) -> bool:
        return bool((await self._get(_path(id), "processing_status"))["processing_status"] == "ended")

    async def cancel(self, id: str) -> None:
        path = _path(id) + "/cancel"
        try:
            await self.retrying(lambda: self.sdk.call(lambda it: it.post(path, cast_to=object, options=_options())))
        except APIError as error:
            if error.status not in (400, 409):  # It has ended meanwhile.
                raise

    async def since(self, moment: float) -> list[Json]:
        """The batches created after a time, newest first."""
        found: list[Json] = []
        while True:
            page = await self._get(PATH, "data", limit=PAGE, **({"after_id": found[-1]["id"]} if found else {}))
            recent = [it for it in page["data"] if datetime.fromisoformat(it["created_at"]).timestamp() >= moment]
            found += recent
            if not page.get("has_more") or not recent or len(recent) < len(page["data"]):
                return found

    async def results(self, id: str) -> AsyncGenerator[Json, None]:
        path = _path(id) + "/results"
        response = await self.sdk.call(
            lambda it: it.get(path, cast_to=httpx2.Response, stream=True, options=_options())
        )
        unread: list[bytes] = []
        async with contextlib.aclosing(self.sdk.chunks(response)) as chunks:
            async for chunk in chunks:
                whole, newline, rest = chunk.rpartition(b"\n")
                if newline:
                    for line in filter(bytes.strip, b"".join((*unread, whole)).split(b"\n")):
                        yield _parsed(line, "result")
                    unread.clear()
                unread.append(rest)
        if (last := b"".join(unread)).strip():
            yield _parsed(last, "result")

    async def retrying(self, call: Callable[[], Awaitable[R]], only_if: Callable[[APIError], bool] | None = None) -> R:
        return await retrying(lambda _: call(), [self._claude], only_if=only_if)

    async def _get(self, path: str, field: str, **params: Any) -> Json:
        options = _options(params=params)
        response = await self.retrying(
            lambda: self.sdk.call(lambda it: it.get(path, cast_to=httpx2.Response, options=options))
        )
        return _parsed(response.content, field)


def _path(id: str) -> str:
    return f"{PATH}/{quote(id, safe='')}"


def _options(**options: Any) -> Json:
    return {"timeout": TIMEOUT_SECONDS, "follow_redirects": False, **options}


def _parsed(body: bytes, field: str) -> Json:
    with contextlib.suppress(ValueError):
        if isinstance(data := decode(body), dict) and field in data:
            return data
    raise APIError("the batch endpoint's answer is cut or malformed", retryable=True)
