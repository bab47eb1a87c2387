"""Where requests go and with which credential, and so by which transport."""

import functools
import os
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .._util import redirect
from ..errors import ConfigError
from .refusals import refusals_of
from .transport import ANTHROPIC, Transport, platform_at

if TYPE_CHECKING:
    from .sdk import SdkTransport

SETUP_TOKEN_PREFIX = "sk-ant-oat"


class Route:
    def __init__(self, api_key: str | None, auth_token: str | None, base_url: str | None, client: Any) -> None:
        if sum(given is not None for given in (api_key, auth_token, client)) > 1:
            raise ConfigError("give only one of api_key, auth_token and client")
        if client is not None and base_url is not None:
            raise ConfigError("set base_url on the client itself")
        if client is not None and not (hasattr(client, "post") and hasattr(client, "messages")):
            raise ConfigError(f"client must be a client of the anthropic SDK, not {type(client).__name__}")
        self.api_key = None if api_key is None else _credential(api_key, "api_key")
        self.auth_token = None if auth_token is None else _credential(auth_token, "auth_token")
        self.base_url = None if base_url is None else _base_url(str(base_url), "base_url")
        self.client = client
        self._sdk: SdkTransport | None = None

    def address(self) -> tuple[str | None, str | None]:
        """The credential and the base URL in force, where they are set."""
        if redirect.current:
            return redirect.current.api_key, redirect.current.base_url
        key, url = self.api_key or self.auth_token, self.base_url
        for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
            if key is None and (value := os.environ.get(name)):
                key = _credential(value, name)
        if url is None and (value := os.environ.get("ANTHROPIC_BASE_URL")):
            url = _base_url(value, "ANTHROPIC_BASE_URL")
        return key, url

    def transport(self) -> Transport:
        if self.client is None or redirect.current:
            key, url = self.address()
            if key is not None:
                return _direct(key, url or ANTHROPIC, self, redirect.current)
        return self.sdk()

    def sdk(self) -> "SdkTransport":
        """The official SDK on this route, for all that the default transport does not do."""
        from .sdk import SdkTransport, own_client

        if self.client is None or redirect.current:
            return own_client(*self.address())
        if self._sdk is None:
            self._sdk = SdkTransport.around(self.client)
        return self._sdk


@functools.lru_cache(64)
def _direct(key: str, base_url: str, _route: Route, simulator: Hashable) -> Transport:
    """Proxy and header settings are read once for each route, as the SDK reads them once for each client."""
    from .direct import DirectTransport

    return DirectTransport(key, base_url, platform_at(base_url), refusals_of((key, base_url, simulator)))


def _credential(value: str, name: str) -> str:
    value = value.strip() if isinstance(value, str) else ""
    if not value or not (value.isascii() and value.isprintable()):
        raise ConfigError(f"{name} is empty or holds characters that no key has")
    if value.startswith(SETUP_TOKEN_PREFIX):
        raise ConfigError(
            f"{name} is a subscription setup token, which works only inside Claude Code: "
            'use an API key from the Claude Console, or lobes.Repl(billing="subscription")'
        )
    return value


@functools.lru_cache(64)
def _base_url(value: str, name: str) -> str:
    try:
        parts = urlsplit(value := value.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ConfigError(f"{name} must be a URL that starts with https:// or http://")
    if parts.username is not None:
        raise ConfigError(f"{name} must not hold a user or password: pass the credential as a key or token")
    return value.rstrip("/")
