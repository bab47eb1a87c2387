"""`RunContext`: what one call of an Atom, Agent, Repl or reviewer runs in, and what calls made inside it inherit."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

from ..core.episode import Episode
from ..core.result import Result
from ..errors import LobesError
from ..events import Emit, ToolCall
from ..wire.retry import Patience
from .ledger import Ledger

T = TypeVar("T")


class Signed(NamedTuple):
    """An approver's answer, with who gave it."""

    answer: bool | str
    by: str | None


ApproverAnswer: TypeAlias = bool | str | Signed | None
"""`True` approves; `False`, or a reason, denies; `None` leaves the call waiting."""
Approver: TypeAlias = Callable[[ToolCall], Awaitable[ApproverAnswer]]


class UserCode:
    """One execution of a tool, a check or a reviewer. lobes calls that it makes find their parent through it."""

    __slots__ = ("abandoned", "run", "tasks")

    def __init__(self, run: RunContext) -> None:
        self.run = run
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


class RunContext:
    """Use it in `async with`. Leaving it stores what the ledger has not, and puts the bill on a `LobesError`."""

    def __init__(
        self,
        ledger: Ledger | None = None,
        *,
        parent: RunContext | None = None,
        scope: str | None = None,
        session: str | None = None,
        deps: Any = None,
        emit: Emit | None = None,
        approver: Approver | None = None,
        tool_timeout: float | None = None,
        patience: Patience | None = None,
        writer: Any = None,
    ) -> None:
        """By default, the parent is the run whose tool, check or reviewer is calling."""
        self._caller = None if parent else _inside.get()
        self.parent: RunContext | None = self._caller.run if self._caller else parent
        self.ledger = ledger or Ledger()
        self.ledger.parent = self.parent.ledger if self.parent else None
        self.scope, self.session, self.deps = scope, session, deps
        self.emit, self.approver, self.tool_timeout = emit, approver, tool_timeout
        self.patience: Patience | None = patience or (self.parent.patience if self.parent else None)
        self.writer = writer
        """The journal that holds the session's claim, for tools whose writes must check it."""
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
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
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
    def user_code(self) -> Iterator[UserCode]:
        """Around a tool, a check or a reviewer: lobes calls inside it are charged here, and cancelled with it."""
        token = _inside.set(code := UserCode(self))
        try:
            yield code
        except asyncio.CancelledError:
            code.abandon()
            raise
        finally:
            with contextlib.suppress(ValueError):  # The garbage collector closes a coroutine in another context.
                _inside.reset(token)

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def result(self, output: T, episode: Episode, model: str, **more: Any) -> Result[T]:
        usage, cost = self.ledger.totals()
        elapsed = time.perf_counter() - self._started
        return Result(output, episode, usage, cost, model, elapsed, tuple(self.notices), self.session, **more)
