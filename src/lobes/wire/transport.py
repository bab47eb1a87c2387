"""What a transport is given, and the settings that all transports read from the environment."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from .._util import redirect
from ..core.models import Model
from ..errors import ConfigError
from .parser import ResponseParser
from .refusals import Refusals

ANTHROPIC = "https://api.anthropic.com"
API_VERSION = "2026-10-21"
CONNECT_SECONDS = 10


@dataclass(slots=True, repr=False)
class Request:
    model: Model
    """Its `id` is the one sent."""
    body: bytes
    betas: tuple[str, ...]
    max_tokens: int
    stream: bool
    cached: int
    """The longest lifetime that its cache marks ask for, in seconds, or 0."""
    prefix: str
    """The fingerprint that the reply's thinking will be bound to."""


class Upload(NamedTuple):
    """A file to send, with the other fields of its form."""

    name: str
    media_type: str
    source: Path | bytes
    fields: dict[str, str]

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb")


class Transport(Protocol):
    """Makes one attempt, and nothing else."""

    platform: str
    """Whose endpoint it is: "anthropic", "bedrock", "mantle" (on Bedrock too), "vertex", "foundry" or "unknown"."""
    region: str
    """The cloud's name for it, or empty."""
    refusals: Refusals
    secrets: tuple[str, ...]
    """What no error may repeat."""

    async def post(self, request: Request, parser: ResponseParser) -> None:
        """Hand the response to `parser`, whatever its status. A connection fault is an `APIError`."""

    async def transfer(self, method: str, path: str, into: IO[bytes], upload: Upload | None, idle: float) -> None:
        """Make any other request, and write its response to `into` as it comes. An error status is an `APIError`."""


def platform_at(base_url: str) -> str:
    return "anthropic" if base_url.rstrip("/") == ANTHROPIC or redirect.current else "unknown"


def authorities() -> tuple[str | None, str | None]:
    """The file and the folder of certificates to trust in place of the system's."""
    return os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None


def custom_headers() -> dict[str, str]:
    lines = (line.partition(":") for line in os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n"))
    headers = {name.strip(): value.strip() for name, colon, value in lines if colon}
    if not all(name and (name + value).isprintable() for name, value in headers.items()):
        raise ConfigError("ANTHROPIC_CUSTOM_HEADERS must hold one `Name: value` a line, in printable characters")
    return headers


def header_secrets() -> list[str]:
    """Any custom header may hold a key, perhaps after a word such as "Bearer"."""
    return [value.rpartition(" ")[2] for name, value in custom_headers().items() if name.lower() != "anthropic-beta"]
