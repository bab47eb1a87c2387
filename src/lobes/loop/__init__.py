"""The one loop: request, judge, run tools, re-ask, finish."""

from .calls import Approver, Signed, Verdict, as_event
from .goal import Check, Goal, Typed
from .journal import Journal
from .opening import History, closing, log_of, note, opening, setup_for
from .turn import Turn

__all__ = [
    "Approver",
    "Check",
    "Goal",
    "History",
    "Journal",
    "Signed",
    "Turn",
    "Typed",
    "Verdict",
    "as_event",
    "closing",
    "log_of",
    "note",
    "opening",
    "setup_for",
]
