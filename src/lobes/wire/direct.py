"""The default transport: aiohttp, without the SDK and its long import."""

import contextlib
import io
import socket
import ssl
import sys
from typing import IO, Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from ..errors import APIError, ConfigError
from .failures import failure
from .parser import ResponseParser
from .pools import pooled
from .refusals import Refusals
from .transport import API_VERSION, CONNECT_SECONDS, Request, Upload, authorities, custom_headers, header_secrets

_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
_UNSENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class DirectTransport:
    region = ""

    def __init__(self, key: str, base_url: str, platform: str, refusals: Refusals) -> None:
        self.platform = platform
        self.refusals = refusals
        self._base = base = URL(base_url)
        self._url = (base / "v1/messages").with_query(base.query)
        self._proxy = _proxy_for(self._url)
        secure = "https" in (self._url.scheme, self._proxy and self._proxy.scheme)
        self._authorities = authorities() if secure else (None, None)
        self._headers = CIMultiDict(
            {
                "Authorization": f"Bearer {key}",
                "anthropic-version": API_VERSION,
                "Content-Type": "application/json",
                "Accept": "application/json",
                "User-Agent": "lobes",
            }
        )
        self._headers.update(custom_headers())
        self.secrets: tuple[str, ...] = (key, *header_secrets(), (self._proxy.password or "") if self._proxy else "")

    async def post(self, request: Request, parser: ResponseParser) -> None:
        session = await pooled(self._authorities, self._new_session)
        headers = self._headers
        if request.betas:
            headers = headers.copy()
            headers["anthropic-beta"] = ",".join([*headers.getall("anthropic-beta", ()), *request.betas])
        # aiohttp wants a large body as a file, so that writing it does not hold up the loop.
        body = request.body if len(request.body) < 2**20 else io.BytesIO(request.body)
        try:
            async with session.post(
                self._url, data=body, headers=headers, proxy=self._proxy, allow_redirects=False
            ) as response:
                parser.begin(response.status, response.headers)
                content = response.content
                while not content.at_eof():
                    parser.feed(await content.readany())
            return
        except (aiohttp.ClientError, OSError) as error:
            parser.delivered = not isinstance(error, _UNSENT)
            fault = self._fault(error)
        raise fault  # Out here, so that aiohttp's error, which holds the request's headers, is not its context.

    async def transfer(self, method: str, path: str, into: IO[bytes], upload: Upload | None, idle: float) -> None:
        session = await pooled(self._authorities, self._new_session)
        url = self._base.joinpath(path.lstrip("/"), encoded=True).with_query(self._base.query)
        headers, form = self._headers.copy(), None
        del headers["Content-Type"], headers["Accept"]
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=idle)
        with contextlib.ExitStack() as opened:
            if upload:
                form, file = aiohttp.FormData(upload.fields, quote_fields=False), opened.enter_context(upload.open())
                form.add_field("file", file, filename=upload.name, content_type=upload.media_type)
            try:
                async with session.request(
                    method, url, data=form, headers=headers, proxy=self._proxy, allow_redirects=False, timeout=timeout
                ) as response:
                    if response.status >= 300:
                        raise failure(response.status, response.headers, await response.read(), self.secrets)
                    async for chunk in response.content.iter_any():
                        into.write(chunk)
                return
            except (aiohttp.ClientError, ConnectionError, TimeoutError) as error:  # A full disk is not among them.
                fault = self._fault(error)
        raise fault

    def _fault(self, error: Exception) -> APIError:
        if not isinstance(error, _UNSENT):
            return APIError(f"the connection to {self._url.origin()} broke ({type(error).__name__})", retryable=True)
        cause = error.message if isinstance(error, aiohttp.ClientHttpProxyError) else str(error)
        return APIError(f"cannot reach {self._url.origin()}: {cause}", retryable=not isinstance(error, ssl.SSLError))

    def _new_session(self) -> aiohttp.ClientSession:
        cafile, capath = self._authorities
        trusted: ssl.SSLContext | bool = True
        if cafile or capath:
            try:
                trusted = ssl.create_default_context(cafile=cafile, capath=None if cafile else capath)
            except OSError as error:
                raise ConfigError(f"cannot load the certificates in {cafile or capath}: {error.strerror}") from None
        elif sys.platform in ("darwin", "win32"):  # There, OpenSSL does not see all that the system trusts.
            import truststore

            trusted = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trusted, socket_factory=_kept_alive),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )


def _kept_alive(address: tuple[Any, ...]) -> socket.socket:
    """A socket that routers do not drop as idle while a long reply is being written."""
    made = socket.socket(*address[:3])
    with contextlib.suppress(OSError):
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


def _proxy_for(url: URL) -> URL | None:
    # aiohttp's own `trust_env` would look this up, in a thread, for every request, and send .netrc passwords too.
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    try:
        found = URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        raise ConfigError(f"the proxy that is set for {url.scheme} is not a URL") from None
    if found.scheme not in ("http", "https"):
        raise ConfigError(f"a {found.scheme} proxy needs the SDK: pass client=anthropic.AsyncAnthropic()")
    return found
