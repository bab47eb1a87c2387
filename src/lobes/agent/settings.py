"""An agent's settings, checked."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeAlias

from .._util.checks import optional_seconds, whole_number
from ..core.result import Result
from ..core.schema import Output
from ..errors import ConfigError
from ..events import ToolCall
from ..loop import ApproverAnswer, Check, Loop
from ..loop.hooks import around_hooks, checked_hooks
from ..loop.inputs import Briefs, as_briefs, read_briefs
from ..loop.loop import MAX_TURNS
from ..store import StoreSpec, check_key, need_store, open_store
from ..tools import Toolbox, ToolSource
from ..wire import Claude, ModelLike, as_claude, as_dollars, require_prices
from .children import memories_of_children
from .memory import Memory
from .prompt import MEMORY_GUIDE
from .queue import TurnQueue
from .records import SessionRecords

DEFAULT_AGENT_MODEL = "claude-opus-5-5"
DEFAULT_NAME = "agent"

Driver: TypeAlias = Callable[[Loop[Any], Output[Any], Check[Any] | None], Awaitable[Result[Any]]]


class AgentSettings:
    def __init__(
        self,
        model: ModelLike | None = None,
        *,
        name: str = DEFAULT_NAME,
        persona: Briefs | None = None,
        system: Briefs | None = None,
        tools: Iterable[ToolSource] = (),
        memory: bool = False,
        store: StoreSpec = None,
        max_turns: int = MAX_TURNS,
        max_tokens: int | None = None,
        budget: Decimal | float | str | None = None,
        compact_at: int | None = None,
        approver: Callable[[ToolCall], ApproverAnswer | Awaitable[ApproverAnswer]] | None = None,
        tool_timeout: float | None = None,
        hooks: Iterable[object] = (),
        make_deps: Callable[[str | None, str | None], Any] | None = None,
        defaults: Claude | None = None,
    ) -> None:
        self.switches_model = model.names_model if isinstance(model, Claude) else model is not None
        """Whether a session that began on another model moves to this one."""
        if defaults and isinstance(model, str):
            model = defaults.using(model)
        self.claude = as_claude((defaults or DEFAULT_AGENT_MODEL) if model is None else model).or_default(
            DEFAULT_AGENT_MODEL
        )
        self.name = check_key(name, "agent's name")
        self.persona, self.system = as_briefs(persona), as_briefs(system)
        self.store = open_store(store)
        self.memory = Memory(self.name, self.store)
        if not isinstance(memory, bool):
            raise ConfigError(f"memory is True or False, not {memory!r}")
        self.remembers = memory
        if memory:
            need_store(self.store, "memory")
        self.tools = list(tools) if isinstance(tools, Iterable) and not isinstance(tools, str | dict) else tools
        self._toolbox = Toolbox(self.tools)
        if memory:
            self._toolbox = Toolbox([*self.tools, *self.memory.tools()])
        self.memories = [*([self.memory] if memory else ()), *memories_of_children(self._toolbox)]
        """Those of the whole team."""
        self.hooks = checked_hooks(hooks)
        self.records = SessionRecords(self.name, self.store, self._toolbox, bool(around_hooks(self.hooks)))
        self.queue = TurnQueue(self.records)
        self.max_turns = whole_number("max_turns", max_turns)
        self.max_tokens = None if max_tokens is None else self.claude.cap(max_tokens)
        self.compact_at = None if compact_at is None else whole_number("compact_at", compact_at)
        self.budget = None if budget is None else as_dollars(budget)
        if self.budget is not None:
            require_prices(self.claude)
        if not (approver is None or callable(approver)):
            raise ConfigError(f"approver must be a function of the waiting call, not {type(approver).__name__}")
        self.approver = approver
        self.tool_timeout = optional_seconds("tool_timeout", tool_timeout)
        if not (make_deps is None or callable(make_deps)):
            raise ConfigError(f"make_deps must be a function of (scope, session), not {type(make_deps).__name__}")
        self.make_deps = make_deps
        self.file: Path | None = None
        self.driver: Driver | None = None
        """Runs each turn in place of the loop, as Claude Code does for a subscription."""

    def instructions(self, briefs: str | None = None) -> str:
        identity = "" if self.name == DEFAULT_NAME else f"Your name is {self.name}."
        return read_briefs(
            [*self.system, identity, *self.persona, MEMORY_GUIDE if self.remembers else "", briefs or ""]
        )
