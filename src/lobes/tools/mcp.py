"""An MCP server as a source of tools: where it is, and what it may do unasked."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from .._util.checks import one_of, optional_seconds
from ..errors import ConfigError

if TYPE_CHECKING:
    import httpx2

CALL_SECONDS = 300
_SHORTEST_SECRET = 6  # Hiding every "1" or "true" would garble a message.


class MCP:
    """A server that is started as a child process (`command`) or reached over streamable HTTP (`url`).

    Args:
        env: The child gets these, and from this process only the likes of PATH and HOME.
        name: A prefix: with "files", the server's `read` becomes `files_read`.
        auth: An `httpx2.Auth`, such as the providers in `mcp.client.oauth`.
        only: The tools that the model gets, as the server names them. By default it gets all.
        deferred: The model sees its tools only once it has found them with tool search, which lobes adds.
        allow: The tools that run without approval, as the server names them.
        timeout: Seconds to wait for a call.
    """

    def __init__(
        self,
        command: str | os.PathLike[str] | None = None,
        args: Iterable[str | os.PathLike[str]] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        auth: "httpx2.Auth | None" = None,
        name: str | None = None,
        only: Iterable[str] | None = None,
        deferred: bool = False,
        allow: Iterable[str] = (),
        timeout: float | None = CALL_SECONDS,
    ) -> None:
        if bool(command) == bool(url):
            raise ConfigError("MCP takes either command= or url=")
        if (args or env or cwd) if url else (headers or auth):
            raise ConfigError("MCP takes args, env and cwd with a command, and headers and auth with a url")
        self.command = _text(command, "command") if command else ""
        self.args = _texts(args, "args")
        self.env = _pairs(env, "env")
        self.cwd = _text(cwd, "cwd") if cwd else None
        self.url = _text(url, "url") if url else ""
        self.headers = _pairs(headers, "headers")
        self.name = _text(name, "name") if name else None
        self.allow = frozenset(_texts(allow, "allow"))
        self.only = None if only is None else frozenset(_texts(only, "only"))
        if self.only is not None and self.allow - self.only:
            raise ConfigError(f"MCP allow names {min(self.allow - self.only)}, which only leaves out")
        self.deferred = one_of("deferred", deferred, (True, False))
        if auth is not None and not hasattr(auth, "async_auth_flow"):
            raise ConfigError(f"MCP auth must be a provider from mcp.client.oauth, not {type(auth).__name__}")
        self.auth = auth
        self.timeout = optional_seconds("timeout", timeout)
        for header, value in self.headers.items():
            if not (value.isascii() and value.isprintable()):
                raise ConfigError(f"the MCP header {header} holds a line break or a character that is not ASCII")
        if "://" in self.command:
            raise ConfigError("the MCP command is an address: pass it as url=")
        # Arguments, and all of a URL but its host, often carry keys.
        place = _host(self.url) if self.url else os.path.basename(self.command)
        self.label = f"{self.name} ({place})" if self.name else place

    def redact(self, text: str) -> str:
        """`text` without the values of `env` and `headers`, or the private parts of `url`."""
        url = urlsplit(self.url)
        values = [*self.env.values(), *self.headers.values(), url.password or "", url.username or "", url.path]
        values += [pair.rpartition("=")[2] for pair in url.query.split("&")]
        secrets = {form for value in values for form in (value, unquote(value), *value.split())}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[hidden]")
        return text

    def __repr__(self) -> str:
        return f"<MCP {self.label}>"


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", url):
            return parts.netloc.rpartition("@")[2]
    except ValueError:
        pass
    raise ConfigError("the MCP url is not a valid http:// or https:// address")


def _text(value: object, what: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ConfigError(f"MCP {what} must be text, not {type(value).__name__}")
    return os.fsdecode(value)


def _texts(values: object, what: str) -> list[str]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise ConfigError(f"MCP {what} must be a list, not {type(values).__name__}")
    return [_text(value, what) for value in values]


def _pairs(values: object, what: str) -> dict[str, str]:
    if not isinstance(values, Mapping | None):
        raise ConfigError(f"MCP {what} must be a dict, not {type(values).__name__}")
    return {_text(key, f"{what} names"): _text(value, f"{what}[{key!r}]") for key, value in (values or {}).items()}
