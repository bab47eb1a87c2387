"""Mending the text that an MCP server sends, before the official client parses it.

A server in JavaScript that cuts a string inside an emoji sends half of it, as `\\ud83c`. The client would refuse
the whole message, and has no hook before its parser but the encoding of a pipe and the body of a response.
"""

import codecs
import re
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import httpx2

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

ENCODING = "lobes_mcp_json"

_ESCAPE = re.compile(
    r"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(?P<unfinished>[\\u\da-f]{0,10}\Z)|(?P<half>ud[89a-f]\w\w))", re.IGNORECASE
)


class _Decoder(codecs.IncrementalDecoder):
    """UTF-8 JSON in which bad bytes, and escapes of half a character, become U+FFFD."""

    def __init__(self, errors: str = "replace") -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors)
        self._held = ""

    def decode(self, input: "ReadableBuffer", final: bool = False) -> str:
        def mend(escape: re.Match[str]) -> str:
            if escape.lastgroup == "unfinished" and not final:
                self._held = escape[0]
                return ""
            return "\ufffd" if escape.lastgroup == "half" else escape[0]

        text, self._held = self._held + self._utf8.decode(input, final), ""
        return _ESCAPE.sub(mend, text)


_UTF8 = codecs.lookup("utf-8")
_CODEC = codecs.CodecInfo(_UTF8.encode, _UTF8.decode, incrementaldecoder=_Decoder, name=ENCODING)
codecs.register({ENCODING: _CODEC}.get)


class _MendedBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self._original = httpx2.Response(response.status_code, headers=response.headers.raw, stream=response.stream)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        decoder = _Decoder()
        async for chunk in self._original.aiter_bytes():
            yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()

    async def aclose(self) -> None:
        await self._original.aclose()


async def mend_response(response: httpx2.Response) -> None:
    """A response hook for an HTTP client."""
    response.stream = _MendedBody(response)
    response.headers.pop("content-encoding", None)
