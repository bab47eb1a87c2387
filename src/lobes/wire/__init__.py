"""Talking to the Messages API: settings, requests, replies, retries and budgets."""

from .budget import Budget, as_dollars, require_prices
from .claude import Claude, ModelLike, as_claude
from .reply import ReplyKind, judge
from .request import Request, RequestOptions, build_request
from .source import Attempt, Gate, Sender
from .transcript import Transcript

__all__ = [
    "Attempt",
    "Budget",
    "Claude",
    "Gate",
    "ModelLike",
    "ReplyKind",
    "Request",
    "RequestOptions",
    "Sender",
    "Transcript",
    "as_claude",
    "as_dollars",
    "build_request",
    "judge",
    "require_prices",
]
