"""The one loop: request, judge, run tools, re-ask, finish."""

from .calls import Approver, as_event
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
    "Turn",
    "Typed",
    "as_event",
    "closing",
    "log_of",
    "note",
    "opening",
    "setup_for",
]
