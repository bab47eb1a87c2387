"""The one loop (request, judge, run tools, re-ask, finish), and the context and the ledger that it runs with."""

from .budget import Budget
from .calls import Calls
from .children import ChildTool
from .compaction import Compaction
from .context import Approver, ApproverAnswer, RunContext, Signed, enclosing
from .goal import Check, Goal, Typed
from .journal import Journal
from .ledger import Ledger
from .loop import Loop
from .opening import History, closing, log_of, note, opening, setup_for
from .plans import as_event

__all__ = [
    "Approver",
    "ApproverAnswer",
    "Budget",
    "Calls",
    "Check",
    "ChildTool",
    "Compaction",
    "Goal",
    "History",
    "Journal",
    "Ledger",
    "Loop",
    "RunContext",
    "Signed",
    "Typed",
    "as_event",
    "closing",
    "enclosing",
    "log_of",
    "note",
    "opening",
    "setup_for",
]
