"""Talking to the Messages API: settings, requests, replies and retries."""

from .caching.marks import Reuse
from .claude import Claude, ModelLike, as_claude, as_dollars, require_prices
from .reply import judge, why_void
from .request import RequestOptions, build_request
from .source import Attempt, ReplySource, Send, Wrapper
from .transcript import Transcript, Transcripts
from .transport import Request

__all__ = [
    "Attempt",
    "Claude",
    "ModelLike",
    "ReplySource",
    "Request",
    "RequestOptions",
    "Reuse",
    "Send",
    "Transcript",
    "Transcripts",
    "Wrapper",
    "as_claude",
    "as_dollars",
    "build_request",
    "judge",
    "require_prices",
    "why_void",
]
