"""Errors, sorted by what the caller can do.

LobesError
├── ConfigError          fix the call; no request was made
├── APIError             try again later if `retryable`
├── TruncatedError       give the model more room
├── RefusedError         reword, or use another model
├── InvalidOutputError   loosen the type, or improve the prompt
├── LimitError           raise the limit, and resume
├── NotFoundError        check the id and the scope
├── SessionBusyError     wait for the other writer
├── ConflictError        read it again, and decide anew
├── StoreError           mend the disk or the database, and resume
├── ApprovalRequired     ask a person, and resume
└── ToolError            raised by a tool, to tell the model why it failed
"""

from collections.abc import Sequence
from typing import Any

from .core.cost import NO_COST, NO_USAGE, Cost, Usage
from .events import ToolCall


class LobesError(Exception):
    """Carries what the failed call used and cost, and its session if it had one."""

    usage: Usage = NO_USAGE
    cost: Cost = NO_COST
    session: str | None = None
    changed: tuple[str, ...] = ()
    """From `Repl.act`: the files that had changed by then, relative to `cwd`."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take keyword arguments, which the default pickling would drop.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class ConfigError(LobesError):
    """The caller's mistake."""


class APIError(LobesError):
    """The API failed or was out of reach. `status` is `None` when no response came."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retryable: bool = False,
        request_id: str | None = None,
        type: str | None = None,
        code: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retryable = retryable
        self.request_id = request_id
        self.type = type
        self.code = code
        self.retry_after = retry_after
        """The seconds that the API asked to wait, if it did."""


class TruncatedError(LobesError):
    """The reply was cut by `max_tokens` or, when that is `None`, by the context window."""

    def __init__(self, message: str, *, max_tokens: int | None = None) -> None:
        super().__init__(message)
        self.max_tokens = max_tokens


class RefusedError(LobesError):
    """The model declined to answer."""

    def __init__(self, message: str, *, category: str | None = None) -> None:
        super().__init__(message)
        self.category = category


class InvalidOutputError(LobesError):
    """No reply matched the output type. `text` is the last one, and `errors` what was wrong with it."""

    def __init__(self, message: str, *, text: str = "", errors: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.text = text
        self.errors = list(errors)


class LimitError(LobesError):
    """A limit was reached. `limit` names it, such as "budget" or "max_turns"."""

    def __init__(self, message: str, *, limit: str) -> None:
        super().__init__(message)
        self.limit = limit


class NotFoundError(LobesError):
    """No such session, call, item or job."""


class SessionBusyError(LobesError):
    """Another writer holds the session."""


class ConflictError(LobesError):
    """It has changed since the caller read it, so nothing was done."""


class StoreError(LobesError):
    """The store is full, damaged or out of reach. What it had committed is kept.

    `retryable` is true when the fault can pass by itself: the database is away, or locked by another process.
    """

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class ApprovalRequired(LobesError):
    """The session is parked until a person approves or denies `calls`, or gives the results of external ones."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        what = "results" if calls and all(call.external for call in calls) else "approval"
        super().__init__(f"waiting for {what}: " + ", ".join(f"{call.name} ({call.id})" for call in calls))
        self.calls = list(calls)


class ToolError(LobesError):
    """Raise this in a tool: the model reads its message."""
