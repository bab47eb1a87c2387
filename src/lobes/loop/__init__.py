"""The one loop: request, judge, run tools, re-ask, finish."""

from .calls import Approver, ApproverAnswer, Signed, as_event
from .goal import Check, Goal, Typed
from .journal import Journal
from .loop import Turn
from .opening import History, closing, log_of, note, opening, setup_for

__all__ = [
    "Approver",
    "ApproverAnswer",
    "Check",
    "Goal",
    "History",
    "Journal",
    "Signed",
    "Turn",
    "Typed",
    "as_event",
    "closing",
    "log_of",
    "note",
    "opening",
    "setup_for",
]
