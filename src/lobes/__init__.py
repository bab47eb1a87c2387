"""Claude for Python programs that have to be right."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import events
    from .agent import Agent
    from .agent.probing import probe, probe_sync
    from .atom import Atom
    from .atom.evaluation import evaluate, evaluate_sync
    from .bulk import Prompt, Row
    from .core.cost import Cost, Price, Usage
    from .core.episode import Episode
    from .core.result import Result
    from .documents import Document
    from .errors import (
        APIError,
        ApprovalRequired,
        ConfigError,
        ConflictError,
        InvalidOutputError,
        LimitError,
        LobesError,
        NotFoundError,
        RefusedError,
        SessionBusyError,
        StoreError,
        ToolError,
        TruncatedError,
    )
    from .loop.stream import Stream
    from .panel import Calibrated, Decision, Panel, Quorum, Reviewer, Unanimous, Vote, WeightedVote
    from .repl import Repl
    from .store.report import costs, costs_sync
    from .store.upgrade import upgrade_store, upgrade_store_sync
    from .tables import read_table, write_table
    from .tools import MCP, Context, tool
    from .wire import Claude

__all__ = [
    "MCP",
    "APIError",
    "Agent",
    "ApprovalRequired",
    "Atom",
    "Calibrated",
    "Claude",
    "ConfigError",
    "ConflictError",
    "Context",
    "Cost",
    "Decision",
    "Document",
    "Episode",
    "InvalidOutputError",
    "LimitError",
    "LobesError",
    "NotFoundError",
    "Panel",
    "Price",
    "Prompt",
    "Quorum",
    "RefusedError",
    "Repl",
    "Result",
    "Reviewer",
    "Row",
    "SessionBusyError",
    "StoreError",
    "Stream",
    "ToolError",
    "TruncatedError",
    "Unanimous",
    "Usage",
    "Vote",
    "WeightedVote",
    "costs",
    "costs_sync",
    "evaluate",
    "evaluate_sync",
    "events",
    "probe",
    "probe_sync",
    "read_table",
    "tool",
    "upgrade_store",
    "upgrade_store_sync",
    "write_table",
]

# Each name loads on first use, so that a program pays only for what it calls. The rest are errors.
_HOMES = {
    "agent": "Agent",
    "agent.probing": "probe probe_sync",
    "atom": "Atom",
    "atom.evaluation": "evaluate evaluate_sync",
    "bulk": "Prompt Row",
    "core.cost": "Cost Price Usage",
    "core.episode": "Episode",
    "documents": "Document",
    "panel": "Calibrated Decision Panel Quorum Reviewer Unanimous Vote WeightedVote",
    "repl": "Repl",
    "core.result": "Result",
    "store.report": "costs costs_sync",
    "store.upgrade": "upgrade_store upgrade_store_sync",
    "loop.stream": "Stream",
    "tables": "read_table write_table",
    "tools": "Context MCP tool",
    "wire": "Claude",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("events", "server", "testing", "ui"):
            return import_module(f"lobes.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'lobes' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names.split()), "errors")
        value = globals()[name] = getattr(import_module(f"lobes.{home}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
