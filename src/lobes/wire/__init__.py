"""Talking to the Messages API: settings, requests, replies, retries and budgets."""

from .budget import Budget, as_dollars, require_prices
from .claude import Claude, ModelLike, as_claude
from .reply import Verdict, judge
from .request import Ask, Request, build_request
from .sender import Attempt, Gate, Sender
from .transcript import Transcript

__all__ = [
    "Ask",
    "Attempt",
    "Budget",
    "Claude",
    "Gate",
    "ModelLike",
    "Request",
    "Sender",
    "Transcript",
    "Verdict",
    "as_claude",
    "as_dollars",
    "build_request",
    "judge",
    "require_prices",
]
