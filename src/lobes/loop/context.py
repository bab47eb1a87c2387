"""`RunContext`: what one call of an Atom, Agent, Repl or reviewer runs in, and what calls made inside it inherit."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

from ..core.cost import ZERO
from ..core.episode import Episode
from ..core.result import Result
from ..errors import LobesError
from ..events import Emit, ToolCall
from ..wire.caching.memory import Trail
from ..wire.retry import Patience
from ..wire.tracing import agent_span, is_tracing
from .budget import Budget
from .journal import Journal
from .ledger import Ledger

T = TypeVar("T")


class Signed(NamedTuple):
    """An approver's answer, with who gave it."""

    answer: bool | str | dict[str, Any]
    by: str | None


ApproverAnswer: TypeAlias = bool | str | dict[str, Any] | Signed | None
"""`True`, or a dict of changed arguments, approves; `False`, or a reason, denies; `None` leaves the call waiting."""
Approver: TypeAlias = Callable[[ToolCall], Awaitable[ApproverAnswer]]


class UserCode:
    """One execution of a tool, a check or a reviewer. lobes calls that it makes find their parent through it."""

    __slots__ = ("abandoned", "is_tool", "run", "tasks")

    def __init__(self, run: RunContext, is_tool: bool) -> None:
        self.run, self.is_tool = run, is_tool
        self.tasks: list[asyncio.Task[Any]] = []
        self.abandoned = False

    def abandon(self) -> None:
        """Cancel its lobes calls on any thread, and refuse more while the run lasts."""
        self.abandoned = True
        for task in self.tasks[:]:
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(self._cancel, task)

    def _cancel(self, task: asyncio.Task[Any]) -> None:
        if task in self.tasks:
            task.cancel()


_inside: ContextVar[UserCode | None] = ContextVar("lobes_user_code", default=None)


def enclosing() -> RunContext | None:
    """The run whose tool, check or reviewer is calling, if that run has not ended."""
    code = _inside.get()
    return code.run if code and not code.run.ledger.closed else None


def is_inside_a_tool() -> bool:
    code = _inside.get()
    return code is not None and code.is_tool and not code.run.ledger.closed


class RunContext:
    """Use it in `async with`. Leaving it stores what the ledger has not, and puts the bill on a `LobesError`."""

    def __init__(
        self,
        ledger: Ledger | None = None,
        *,
        parent: RunContext | None = None,
        name: str | None = None,
        scope: str | None = None,
        session: str | None = None,
        deps: Any = None,
        emit: Emit | None = None,
        approver: Approver | None = None,
        hooks: Sequence[object] = (),
        tool_timeout: float | None = None,
        patience: Patience | None = None,
        writer: Any = None,
        trace: str | None = None,
        trail: Trail | None = None,
    ) -> None:
        """By default, the parent is the run whose tool, check or reviewer is calling.

        With a `name` it has an `invoke_agent` span, which continues the stored `trace` if there is one.
        """
        self._caller = None if parent else _inside.get()
        self.parent: RunContext | None = self._caller.run if self._caller else parent
        self.ledger = ledger or Ledger()
        self.ledger.parent = self.parent.ledger if self.parent else None
        self.ledger.is_in_tool = self._caller is not None and self._caller.is_tool
        self.scope, self.session, self.deps = scope, session, deps
        self.emit, self.approver, self.tool_timeout = emit, approver, tool_timeout
        self.patience: Patience | None = patience or (self.parent.patience if self.parent else None)
        self.trail: Trail | None = trail or (self.parent.trail if self.parent else None)
        self.writer = writer
        """The journal that holds the session's claim, for tools whose writes must check it."""
        self.hooks = hooks
        self.source: tuple[str, ...] = ()
        """For a child, the tools that lead to it."""
        self.span: Any = None
        self._tracing = agent_span(name, session, trace) if name and is_tracing() else None
        self.notices: list[str] = []
        self._started = time.perf_counter()
        self._task: asyncio.Task[Any] | None = None

    async def __aenter__(self) -> Self:
        if self._caller and (task := asyncio.current_task()):
            self._caller.tasks.append(task)
            if self._caller.abandoned and not self._caller.run.ledger.closed:
                self._caller.tasks.remove(task)
                raise asyncio.CancelledError
            self._task = task
        if self._tracing:
            self.span = self._tracing.__enter__()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: Any) -> None:
        if self._tracing:
            usage, _ = self.ledger.totals()
            self.span.set_attribute("gen_ai.usage.input_tokens", usage.prompt_tokens)
            self.span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
            self._tracing.__exit__(kind, error, traceback)
        if self._caller and self._task:
            self._caller.tasks.remove(self._task)
        if isinstance(error, LobesError):
            error.usage, error.cost = self.ledger.totals()
            error.session = self.session or error.session
        # A timer or a connection that a tool opened keeps its context variables, and through them this object.
        self.deps = self.emit = self.approver = self.patience = self.writer = self._task = None
        self.ledger.closed = True
        if self.ledger.book:
            await self.ledger.close()

    @contextlib.contextmanager
    def user_code(self, is_tool: bool = False) -> Iterator[UserCode]:
        """Around a tool, a check or a reviewer: lobes calls inside it are charged here, and cancelled with it."""
        token = _inside.set(code := UserCode(self, is_tool))
        try:
            yield code
        except asyncio.CancelledError:
            code.abandon()
            raise
        finally:
            with contextlib.suppress(ValueError):  # The garbage collector closes a coroutine in another context.
                _inside.reset(token)

    def child(
        self,
        name: str,
        journal: Journal,
        budget: Decimal | None = None,
        approver: Approver | None = None,
        hooks: Sequence[object] = (),
        tool_timeout: float | None = None,
    ) -> RunContext:
        """The context of the `as_tool` child that has this name. It inherits whatever it is not given."""
        emit, inherited = self.emit, self.approver
        spent = sum((charge.at_most for charge in journal.charges), ZERO)
        ledger = Ledger(None if budget is None else Budget(budget, spent), None, journal.charges, journal.reserve)
        journal.ledger = ledger
        run = RunContext(
            ledger,
            parent=self,
            name=name,
            scope=self.scope,
            session=self.session,
            deps=self.deps,
            emit=(lambda event: emit(replace(event, source=(name, *event.source)))) if emit else None,
            approver=approver or (inherited and (lambda call: inherited(replace(call, source=(name, *call.source))))),
            hooks=(*self.hooks, *(hook for hook in hooks if not any(hook is it for it in self.hooks))),
            tool_timeout=tool_timeout or self.tool_timeout,
        )
        run.source, ledger.is_in_tool = (*self.source, name), True
        return run

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def result(self, output: T, episode: Episode, model: str, **more: Any) -> Result[T]:
        usage, cost = self.ledger.totals()
        elapsed = time.perf_counter() - self._started
        return Result(output, episode, usage, cost, model, elapsed, tuple(self.notices), self.session, **more)
