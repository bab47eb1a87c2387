"""The transport that wraps an official SDK client, sync or async, with the SDK's own retries and span off."""

import contextlib
import functools
import inspect
import os
import ssl
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import IO, Any, Self
from urllib.request import getproxies

import anthropic
import httpx2
from anthropic._base_client import AsyncHttpxClientWrapper

from .._util.jsonio import decode
from .._util.sync import on_one_loop
from .._util.threads import in_thread
from ..core.models.platforms import PLATFORMS
from ..errors import APIError, ConfigError
from .failures import failure
from .parser import ResponseParser
from .pools import pooled
from .refusals import Refusals
from .transport import CONNECT_SECONDS, Request, Upload, authorities, header_secrets, platform_at

NO_CREDENTIALS = "no credentials: set ANTHROPIC_API_KEY, or pass api_key= (for the command, `lobes setup` stores one)"

_PLATFORMS = (
    ((anthropic.AnthropicBedrock, anthropic.AsyncAnthropicBedrock), "bedrock"),
    ((anthropic.AnthropicBedrockMantle, anthropic.AsyncAnthropicBedrockMantle), "mantle"),
    ((anthropic.AnthropicVertex, anthropic.AsyncAnthropicVertex), "vertex"),
    ((anthropic.AnthropicFoundry, anthropic.AsyncAnthropicFoundry), "foundry"),
)
_SECRETS = ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token")
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)

_refusals: weakref.WeakKeyDictionary[Any, Refusals] = weakref.WeakKeyDictionary()
"""By the caller's client, which several `Claude`s may share."""


class SdkTransport:
    def __init__(self, client: Any) -> None:
        self._client = client
        # A connection left by another loop takes a request and loses the reply. So unless the caller chose the HTTP
        # client, each loop gets its own.
        chosen = not isinstance(client._client, AsyncHttpxClientWrapper)
        self._network = None if chosen else (_Pool, *authorities(), *getproxies().items())
        self._bound: tuple[_Pool | None, Any] = None, client
        self._betas = [value for name, value in client.default_headers.items() if name.lower() == "anthropic-beta"]
        self._is_async = inspect.iscoroutinefunction(client.post)
        platform = next((name for kinds, name in _PLATFORMS if isinstance(client, kinds)), None)
        self.platform = platform or platform_at(str(client.base_url))
        self.region: str = getattr(client, "region", None) or getattr(client, "aws_region", None) or ""
        self.refusals = Refusals()
        secrets = (getattr(client, name, None) for name in _SECRETS)
        self.secrets: tuple[str, ...] = (*(secret for secret in secrets if isinstance(secret, str)), *header_secrets())

    @classmethod
    def around(cls, client: Any) -> Self:
        refusals = _refusals.setdefault(client, Refusals())
        client = client.with_options(max_retries=0, open_telemetry=False)
        if isinstance(client, _PLATFORMS[0][0]):
            # Bedrock streams binary frames, which the SDK turns into SSE only for middleware.
            client = client.with_middleware(_PassThrough())
        transport = cls(client)
        transport.refusals = refusals
        return transport

    async def call(self, method: Callable[[Any], Any]) -> Any:
        """One attempt at `method(client)`, whichever kind the client is, with lobes' errors in place of the SDK's."""
        with self._translated():
            return await self._call(method)

    async def chunks(self, response: httpx2.Response) -> AsyncGenerator[bytes, None]:
        """The body of a response that was asked for with `stream=True`. Close the iterator to close the response."""
        with self._translated():
            if self._is_async:
                unread = response.aiter_bytes()
                try:
                    while chunk := await self._on_clients_loop(anext(unread, b"")):
                        yield chunk
                finally:
                    await self._on_clients_loop(response.aclose())
            else:
                with contextlib.closing(response):
                    pieces = response.iter_bytes()
                    while chunk := await in_thread(next, pieces, b""):
                        yield chunk

    async def post(self, request: Request, parser: ResponseParser) -> None:
        payload: dict[str, Any] = {"content": request.body}
        if PLATFORMS[self.platform].rewrites_body:
            payload = {"body": decode(request.body)}
        options = {
            "headers": {"anthropic-beta": ",".join([*self._betas, *request.betas])} if request.betas else {},
            "timeout": httpx2.Timeout(None, connect=CONNECT_SECONDS),
            "follow_redirects": False,
        }
        with self._translated():
            try:
                response = await self._call(
                    lambda client: client.post(
                        "/v1/messages", cast_to=httpx2.Response, stream=request.stream, options=options, **payload
                    )
                )
            except anthropic.APIStatusError as error:
                parser.begin(error.status_code, error.response.headers)
                parser.feed(error.response.content)
                return
            except Exception as error:
                broke = isinstance(error, anthropic.APIConnectionError) and not isinstance(error.__cause__, _UNSENT)
                parser.delivered = broke
                raise
        parser.begin(response.status_code, response.headers)
        if not request.stream:
            parser.feed(response.content)
            return
        async with contextlib.aclosing(self.chunks(response)) as chunks:
            async for chunk in chunks:
                parser.feed(chunk)

    async def transfer(self, method: str, path: str, into: IO[bytes], upload: Upload | None, idle: float) -> None:
        options: dict[str, Any] = {"timeout": httpx2.Timeout(idle, connect=CONNECT_SECONDS), "follow_redirects": False}
        given: dict[str, Any] = {"stream": True} if method == "GET" else {}
        with contextlib.ExitStack() as opened:
            if upload:
                file = upload.name, opened.enter_context(upload.open()), upload.media_type
                given = {"body": upload.fields, "files": [("file", file)]}
                options["headers"] = {"Content-Type": "multipart/form-data"}
            response = await self.call(
                lambda client: getattr(client, method.lower())(path, cast_to=httpx2.Response, options=options, **given)
            )
        async with contextlib.aclosing(self.chunks(response)) as chunks:
            async for chunk in chunks:
                into.write(chunk)

    async def _call(self, method: Callable[[Any], Any]) -> Any:
        bound_to, client = self._bound
        if self._network and (pool := await pooled(self._network, _Pool)) is not bound_to:
            client = self._client.with_options(http_client=pool)
            self._bound = pool, client
        return await (self._on_clients_loop(method(client)) if self._is_async else in_thread(method, client))

    def _on_clients_loop(self, work: Awaitable[Any]) -> Awaitable[Any]:
        """An HTTP client that the caller chose belongs to one loop, and overlapping `_sync` calls use several."""
        return work if self._network else on_one_loop(work)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except anthropic.APIStatusError as error:
            response = error.response
            raise failure(response.status_code, response.headers, response.content, self.secrets) from None
        except (anthropic.APIConnectionError, httpx2.HTTPError) as error:
            cause = error.__cause__ or error
            origin = self._client.base_url.netloc.decode()
            what = (
                f"cannot reach {origin}: {cause}" if isinstance(cause, _UNSENT) else f"the connection to {origin} broke"
            )
            untrusted = any(isinstance(link, ssl.SSLCertVerificationError) for link in _chain(cause))
            raise APIError(f"{what} ({type(cause).__name__})", retryable=not untrusted) from None
        except anthropic.AnthropicError as error:
            raise ConfigError(f"the SDK could not make the request: {error}") from None
        except TypeError as error:
            if "authentication" not in str(error):
                raise
            raise ConfigError(NO_CREDENTIALS) from None
        except Exception as error:
            if type(error).__module__ != "botocore.eventstream":
                raise
            raise APIError(f"the stream is malformed ({type(error).__name__})", retryable=True) from None


class _PassThrough(anthropic.Middleware):
    def handle(self, request: Any, call_next: Any) -> Any:
        return call_next(request)

    async def handle_async(self, request: Any, call_next: Any) -> Any:
        return await call_next(request)


class _Pool(anthropic.DefaultAsyncHttpxClient):
    async def close(self) -> None:
        await self.aclose()


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def own_client(key: str | None, base_url: str | None) -> SdkTransport:
    """With no key, the SDK's credential chain applies: profiles and federation."""
    return _own_client(key, base_url, *sorted(item for item in os.environ.items() if item[0].startswith("ANTHROPIC_")))


@functools.lru_cache(16)
def _own_client(key: str | None, base_url: str | None, *_settings: object) -> SdkTransport:
    try:
        client = anthropic.AsyncAnthropic(api_key=key, base_url=base_url, max_retries=0, open_telemetry=False)
    except anthropic.AnthropicError as error:
        if "Config file not found" in str(error) and not os.environ.get("ANTHROPIC_PROFILE"):
            raise ConfigError(NO_CREDENTIALS) from None  # ANTHROPIC_CONFIG_DIR holds no profile.
        raise ConfigError(f"the SDK could not load its credentials: {error}") from None
    if not (client.api_key or client.auth_token or client.credentials):
        raise ConfigError(NO_CREDENTIALS)
    return SdkTransport(client)
