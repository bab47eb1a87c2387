"""What every request must pass before it reaches a route."""

import asyncio
import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..store import Store
from .identity import CALLER, authenticate, refusal
from .problems import Problem
from .tokens import Identity

MAX_BODY_BYTES = 4 * 2**20
MAX_CHAT_BYTES = 32 * 2**20
"""`useChat` sends the whole history, files included, with each message."""
MAX_REQUESTS = 2000
"""Open at once, streams included."""
MAX_CUSTOMER_REQUESTS = 64
"""Of those, one customer's, so that none can shut out the others."""
BODY_SECONDS = 30

DATA, HEALTH = "/v1", "/health"
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"cache-control", b"no-store"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
]


def host_name(host: str) -> str:
    """Without the port, which a tunnel or a proxy may change."""
    return re.sub(r":\d*$", "", host).lower()


class Guard:
    def __init__(
        self, app: ASGIApp, store: Store, token: str, hosts: Iterable[str], origins: Iterable[str] = ()
    ) -> None:
        self._app, self._store = app, store
        self._token = token.encode()
        self._hosts = {*LOOPBACK_NAMES, *map(host_name, hosts)}
        self._origins = set(origins)
        self._open = 0
        self._by_customer: Counter[tuple[str | None, str | None]] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def send_guarded(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started, message["headers"] = True, [*message["headers"], *_HEADERS]
            await send(message)

        # Routes match the path as it was sent, so that an encoded slash stays inside its id.
        scope["path"] = scope["raw_path"].decode("latin-1")
        self._open += 1
        try:
            self._check(scope, headers := Headers(scope=scope))
            if not scope["path"].startswith(DATA):
                return await self._app(scope, receive, send_guarded)
            scope[CALLER] = await authenticate(self._store, self._token, headers.get("authorization", ""))
            with self._counting(scope[CALLER]):
                limit = MAX_CHAT_BYTES if scope["path"].endswith("/chat") else MAX_BODY_BYTES
                await self._app(scope, await _with_body(headers, receive, limit), send_guarded)
        except Exception as error:
            response = refusal(scope, error)
            if not started:
                await response(scope, receive, send_guarded)
        finally:
            self._open -= 1

    @contextlib.contextmanager
    def _counting(self, caller: Identity) -> Iterator[None]:
        who = caller.agent, caller.scope
        if caller.kind == "customer" and self._by_customer[who] >= MAX_CUSTOMER_REQUESTS:
            raise Problem(429, "overloaded", "too many requests are open: try again shortly")
        self._by_customer[who] += 1
        try:
            yield
        finally:
            self._by_customer[who] -= 1
            if not self._by_customer[who]:
                del self._by_customer[who]

    def _check(self, scope: Scope, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # A load balancer's probe names no host of ours.
        if host_name(host) not in self._hosts and scope["path"] != HEALTH:
            raise Problem(403, "forbidden", "this server does not go by that name: see --allow-host")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *self._origins):
            raise Problem(403, "forbidden", "requests from other sites are refused: see --allow-origin")
        if self._open > MAX_REQUESTS:
            raise Problem(429, "overloaded", f"{MAX_REQUESTS:,} requests are open: try again shortly")
        try:  # Mending a name could merge it with another.
            unquote_to_bytes(scope["raw_path"] + b"?" + scope["query_string"]).decode()
        except UnicodeDecodeError:
            raise Problem(400, "invalid_request", "the address must be percent-encoded UTF-8") from None


async def _with_body(headers: Headers, receive: Receive, limit: int) -> Receive:
    """Read the whole body within the limits, and give it again."""
    body, more = bytearray(), True
    declared = int(headers.get("content-length", 0))
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while more and max(declared, len(body)) <= limit:
                message = await receive()
                if message["type"] != "http.request":
                    raise Problem(400, "invalid_request", "the body was cut short")
                body += message.get("body", b"")
                more = message.get("more_body", False)
    except TimeoutError:
        raise Problem(408, "timeout", f"the body did not arrive within {BODY_SECONDS} seconds") from None
    if max(declared, len(body)) > limit:
        raise Problem(413, "too_large", f"a body holds at most {limit:,} bytes")
    if body and headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Problem(415, "invalid_request", "send the body with `Content-Type: application/json`")
    unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
