"""What all tools share: a name that the API accepts, approval, a deadline, and an outcome whatever goes wrong."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeAlias, TypeVar

from pydantic_core import to_jsonable_python

from .._util.jsonio import Json, clean, decode, encode
from ..errors import ConfigError, ToolError
from .calling import Overdue, attempt, call
from .names import ArgumentNames, wire_name
from .results import content_of

D = TypeVar("D", covariant=True)

logger = logging.getLogger("lobes")


@dataclass(frozen=True)
class Context(Generic[D]):
    """Given to a tool that has a parameter of this type. `call_id` is stable, so it can be an idempotency key."""

    deps: D = field(repr=False)
    scope: str | None
    session: str | None
    call_id: str
    _report: Callable[[str], None] | None = field(default=None, repr=False, compare=False)

    def progress(self, text: str) -> None:
        """Tell whoever follows the run how far the tool is. It is not stored, and the model never sees it."""
        if self._report:
            self._report(clean(str(text)))


Approval: TypeAlias = bool | Callable[[Context[Any], dict[str, Any]], bool | Awaitable[bool]]


@dataclass(frozen=True)
class Outcome:
    """What the model is told. `unknown`: the call may or may not have taken effect."""

    content: list[Json]
    is_error: bool = False
    unknown: bool = False
    raised: BaseException | None = field(default=None, compare=False)
    """The exception that the tool raised, unless that was a `ToolError`."""
    overdue: bool = False
    value: Any = field(default=None, compare=False)
    """What the tool returned, for hooks."""
    sources: Json | None = None
    """A child's `citations` and `files`, to be kept with the result."""
    notices: Sequence[str] = field(default=(), compare=False)
    """What was converted to make the content."""

    @classmethod
    def failure(cls, why: str) -> "Outcome":
        return cls(content_of(why), is_error=True)

    @classmethod
    def uncertain(cls, why: str) -> "Outcome":
        advice = "It may or may not have taken effect: find out before you repeat it."
        return cls(content_of(f"{why} {advice}"), is_error=True, unknown=True)


def _jsonable(value: Any) -> Any:
    try:
        return to_jsonable_python(value, bytes_mode="base64", fallback=lambda it: f"<{type(it).__name__}>")
    except ValueError:
        return f"<{type(value).__name__}>"


class Tool(ABC):
    external = False
    """Its calls are not run: the session waits until someone gives their results."""
    delegates = False
    """It hands the call to a child, which keeps a log of its own."""

    def __init__(
        self,
        name: str,
        description: str | None,
        schema: Json | None,
        *,
        approval: Approval = False,
        read_only: bool = False,
        timeout: float | None = None,
        deferred: bool = False,
        extra: Json | None = None,
    ) -> None:
        """`schema` is `None` for a tool that Anthropic has defined. `extra` holds further keys of the definition."""
        self.name: str = clean(name)
        self.wire_name = wire_name(self.name)
        self.read_only = read_only
        self.timeout = timeout
        self.may_need_approval = approval is not False
        self._approval = approval
        self._names = ArgumentNames(schema or {})
        definition: Json = {"name": self.wire_name, **({"description": description} if description else {})}
        if schema is not None:
            definition["input_schema"] = self._names.rename_schema(schema)
        definition |= (extra or {}) | ({"defer_loading": True} if deferred else {})
        if "input_examples" in definition:
            definition["input_examples"] = [self._names.rename(example) for example in definition["input_examples"]]
        self.deferred = bool(definition.get("defer_loading"))
        if self.deferred and "cache_control" in definition:
            raise ConfigError(f"tool {self.name} is deferred, and so cannot have cache_control")
        self.definition: Json = clean(definition)
        self.digest = hashlib.sha256(encode(self.definition)).hexdigest()

    @property
    def is_lost(self) -> bool:
        """Whether the connection that it needs has broken."""
        return False

    @abstractmethod
    def parse(self, args: Json) -> Any:
        """The validated arguments, from the model's or from those that `shown` gave. Raises `ToolError`."""

    def shown(self, args: Any) -> Json:
        """Arguments from `parse` as JSON, for the person who approves them."""
        shown: Json = decode(encode({name: _jsonable(value) for name, value in args.items()}))
        return shown

    @abstractmethod
    async def _invoke(self, ctx: Context[Any], args: Any) -> Outcome: ...

    async def needs_approval(self, ctx: Context[Any], args: Any, timeout: float | None = None) -> bool:
        """`args` come from `parse`. A rule that fails to answer means yes."""
        rule = self._approval
        if isinstance(rule, bool):
            return rule

        async def ask() -> bool:
            return bool(await call(rule, ctx, dict(args)))

        answer = await attempt(ask, self.timeout or timeout)
        if isinstance(answer, BaseException):
            logger.error("the approval rule of tool %s failed, so the call needs approval", self.name, exc_info=answer)
            return True
        return answer

    async def run(self, ctx: Context[Any], args: Any, timeout: float | None = None) -> Outcome:
        """`args` come from `parse`, and `timeout` applies if the tool has none. Raises only on cancellation."""
        timeout = self.timeout or timeout
        ended = await attempt(lambda: self._invoke(ctx, args), timeout, finish=None if self.read_only else self.name)
        if isinstance(ended, Outcome):
            return ended
        if isinstance(ended, ToolError):
            return Outcome.failure(self._explain(ended))
        failed = Outcome.failure if self.read_only else Outcome.uncertain
        if isinstance(ended, Overdue):
            return replace(failed(f"The call timed out after {timeout:g} seconds."), overdue=True)
        return replace(failed(self._explain(ended)), raised=ended)

    def _explain(self, error: BaseException) -> str:
        """Only a `ToolError` is written for the model. Any other message may hold a secret."""
        if isinstance(error, ToolError):
            return str(error).strip() or "The tool failed."
        logger.error("tool %s failed", self.name, exc_info=error)
        return f"The tool failed with {type(error).__name__}."

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"
