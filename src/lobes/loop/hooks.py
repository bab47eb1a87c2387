"""Calling the user's hooks. They can change what is stored, and cannot break a rule."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from .._util.threads import cancel_at_next_await
from ..core.blocks import text_of
from ..errors import ConfigError, ToolError
from ..events import ToolCall
from ..tools import Context, Outcome
from ..tools.calling import FINISH_SECONDS, call, cancel_and_wait
from ..tools.results import read_result

logger = logging.getLogger("lobes")


def checked_hooks(hooks: Iterable[object]) -> tuple[object, ...]:
    listed = tuple(hooks) if isinstance(hooks, Iterable) else (None,)
    for hook in listed:
        if isinstance(hook, type) or not any(callable(getattr(hook, it, None)) for it in ("on_message", "around_call")):
            raise ConfigError("hooks is a list of objects, each with an on_message or an around_call method")
    return listed


def around_hooks(hooks: Iterable[object]) -> list[Any]:
    return [hook for hook in hooks if hasattr(hook, "around_call")]


async def on_message(hooks: Sequence[Any], ctx: Context[Any], text: str) -> str:
    for hook in hooks:
        if hasattr(hook, "on_message") and not isinstance(text := await call(hook.on_message, ctx, text), str):
            raise ConfigError(f"{type(hook).__name__}.on_message must return the text, not {type(text).__name__}")
    return text


async def around_call(
    hooks: Sequence[Any], ctx: Context[Any], shown: ToolCall, run: Callable[[], Awaitable[Outcome]], read_only: bool
) -> Outcome:
    """The outcome of `run`, as the hooks leave it. The first is the outermost."""
    if not hooks:
        return await run()
    inner = _Inner(lambda: around_call(hooks[1:], ctx, shown, run, read_only), read_only)
    hooked = asyncio.create_task(inner.through(hooks[0], ctx, shown))
    try:
        await asyncio.wait([hooked])
    except asyncio.CancelledError:
        if await inner.ends_all_the_same():
            await asyncio.wait([hooked], timeout=FINISH_SECONDS)
        if not (hooked.done() and inner.outcome):
            raise
        cancel_at_next_await()  # The result is stored first.
    finally:
        is_cut = await inner.close()
        if not hooked.done():
            await cancel_and_wait(hooked)
    outcome = hooked.result()
    if inner.stop:  # A child that waits, or has met an outage, does so whatever a hook makes of it.
        raise inner.stop
    if is_cut and not read_only:
        return Outcome.uncertain("The call was interrupted, and its outcome is unknown.")
    if not ((real := inner.outcome) and real.unknown):
        return outcome
    told = outcome if outcome.unknown else Outcome.uncertain(text_of(outcome.content, "\n"))
    return replace(told, raised=real.raised, overdue=real.overdue)


class _Inner:
    """The `run` that a hook is given."""

    def __init__(self, run: Callable[[], Awaitable[Outcome]], read_only: bool) -> None:
        self._run, self._read_only = run, read_only
        self._task: asyncio.Future[Outcome] | None = None
        self._closed = False
        self._failure: ToolError | None = None
        self.outcome: Outcome | None = None
        self.value: Any = None
        self.stop: Exception | None = None

    async def through(self, hook: Any, ctx: Context[Any], shown: ToolCall) -> Outcome:
        try:
            value = await self._given_to(hook.around_call, ctx, shown)
            if self.outcome and value is self.value and isinstance(value, str | bytes):
                return self.outcome
            notices: list[str] = []
            content = await read_result(value, notices.append)  # The hook may have changed it in place.
            # A child's citations and files could hold what the hook took out.
            sources = self.outcome.sources if self.outcome and content == self.outcome.content else None
            return Outcome(content, value=value, sources=sources, notices=notices)
        except Exception as error:
            return self._explain(error, hook)

    async def _given_to(self, hook: Callable[..., Any], ctx: Context[Any], shown: ToolCall) -> Any:
        if inspect.iscoroutinefunction(hook):
            return await call(hook, ctx, shown, self._once)
        loop = asyncio.get_running_loop()
        return await call(hook, ctx, shown, lambda: asyncio.run_coroutine_threadsafe(self._once(), loop).result())

    async def _once(self) -> Any:
        if self._closed or (self._task and not self._read_only):
            raise ConfigError("a hook can run a call that writes only once, and only before it returns")
        self._task = asyncio.ensure_future(self._run())
        try:
            self.outcome = outcome = await self._task
        except Exception as error:
            self.stop = error
            raise
        if outcome.is_error:
            self._failure = ToolError(text_of(outcome.content, "\n"))
            raise self._failure
        self.value = outcome.value if outcome.value is not None else text_of(outcome.content, "\n")
        return self.value

    def _explain(self, error: Exception, hook: object) -> Outcome:
        if self.outcome and error is self._failure:
            return self.outcome
        has_written = self._task is not None and not self._read_only and not (self.outcome and self.outcome.is_error)
        if isinstance(error, ToolError):
            why = str(error)
        else:
            why = f"A hook failed with {type(error).__name__}."
            if error is not self.stop:
                logger.error("%s.around_call failed", type(hook).__name__, exc_info=error)
        return replace(Outcome.uncertain(why), raised=error) if has_written else Outcome.failure(why)

    async def ends_all_the_same(self) -> bool:
        """Cancel the call, and say whether it writes and has come to its end, so that its result is worth keeping."""
        return not await self.close() and self._task is not None and not self._read_only

    async def close(self) -> bool:
        """Whether the call was started and did not end."""
        self._closed = True
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])
        return self._task is not None and self._task.cancelled()
