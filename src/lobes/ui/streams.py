"""`vercel`: a stream of lobes as the body of an HTTP response that `useChat` reads."""

import logging
from collections.abc import AsyncIterator, Iterable
from typing import Any

from .._util.jsonio import Json, encode
from .._util.sync import blocking_iter
from ..core.result import OutputFile
from ..errors import ApprovalRequired, LobesError
from ..loop.stream import Stream
from . import customers
from .chunks import Chunker
from .requests import ChatRequest

logger = logging.getLogger("lobes")

VERCEL_HEADERS = {
    "content-type": "text/event-stream",
    "x-vercel-ai-ui-message-stream": "v1",
    "x-accel-buffering": "no",
}
DONE = b"data: [DONE]\n\n"
MAX_INLINE_BYTES = 4 * 2**20


async def vercel(
    stream: Stream[Any], request: ChatRequest | None = None, *, internals: bool = False
) -> AsyncIterator[bytes]:
    """Run the stream, and give it as the AI SDK's UI message stream. Send it with `VERCEL_HEADERS`.

    Args:
        request: What the browser posted. It is needed where the stream goes on after a browser's results.
        internals: Show tools' arguments and results, and the causes of errors. A customer should see none of them.
    """
    chunker = Chunker(shown=request.shown if request else ())

    def told(event: Json) -> bytes:
        shown = event if internals else customers.event(event)
        return framed(chunker.chunks(shown)) if shown else b""

    yield framed(chunker.start())
    try:
        async with stream:
            async for event in stream:
                if frames := told(event.to_json()):
                    yield frames
            await add_files(chunker, (await stream.result()).files)
        yield told({"type": "result", "status": "done", "pending": []})
    except ApprovalRequired:
        yield told({"type": "result", "status": "waiting", "pending": []})
    except LobesError as error:
        logger.warning("a streamed answer failed: %r", error)
        yield told({"type": "error", "error": {"type": "turn_failed", "message": str(error)}})
    except Exception:
        logger.exception("a streamed answer failed")
        yield told({"type": "error", "error": {"type": "internal_error", "message": "the server failed"}})
    yield DONE


vercel_sync = blocking_iter(vercel)


async def add_files(chunker: Chunker, files: Iterable[OutputFile]) -> None:
    """The answer stands even if a file of it cannot be had."""
    for file in files:
        try:
            data: bytes | None = await file.read()
        except LobesError as error:
            logger.warning("the file %s cannot be read: %s", file.id, error)
            data = None
        chunker.add_file(file.id, file.name, data if data and len(data) <= MAX_INLINE_BYTES else None)


def framed(chunks: Iterable[Json]) -> bytes:
    return b"".join(b"data: %b\n\n" % encode(chunk) for chunk in chunks)
