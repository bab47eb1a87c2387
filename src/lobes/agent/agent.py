"""`Agent`, and the signatures with which a type checker refuses wrong or missing `deps`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypedDict, Unpack, overload

from .methods import AgentMethods

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager, AbstractContextManager
    from typing import Self

    from typing_extensions import TypeVar

    from ..core.result import Result
    from ..core.schema import Output, T
    from ..loop import Check, History
    from ..loop.inputs import Attachments, Briefs
    from ..loop.stream import Stream, SyncStream
    from .decisions import Approvals, Denials, Results

    D = TypeVar("D", contravariant=True, default=Any)

    class _Sending(TypedDict, total=False):
        session: str | None
        scope: str | None
        on: History | None
        attach: Attachments | None
        briefs: Briefs | None
        max_tokens: int | None
        idempotency_key: str | None

    class _Resuming(TypedDict, total=False):
        scope: str | None
        approve: Approvals
        deny: Denials
        results: Results | None
        by: str | None
        note: str | None

else:
    from typing import TypeVar

    D = TypeVar("D", contravariant=True)


class Agent(AgentMethods, Generic[D]):
    """A persona with memory and tools, in sessions that survive waits, crashes and deploys.

    `Agent[Database](...)` tells a type checker that each run needs a `Database` as its `deps`.

    Args:
        model: A session keeps its model until it is run by an agent that names another.
        name: Keeps its sessions and memory apart from other agents', and tells the model who it is.
        persona: With `system`, the system prompt: text, or the `Path` of a file or folder.
        max_turns: Replies in one call of `run` or `resume`.
        budget: Dollars for one message, however often its turn is resumed.
        compact_at: The size in tokens at which the history is summarised; by default, most of the model's window.
        approver: Decides a call on the spot. `True` approves, `False` or a reason denies, `None` leaves it waiting.
        tool_timeout: Seconds to wait for a tool that has no `timeout` of its own.
        hooks: Objects with `on_message(ctx, text)`, `around_call(ctx, call, run)` or both. Children inherit them.
        make_deps: A function of `(scope, session)` that makes the `deps` of a run that is given none.
        defaults: The settings for a `model` that is given by name, and the model of new sessions if none is given.
    """

    if TYPE_CHECKING:

        @overload  # type: ignore[override, no-overload-impl]
        async def run(
            self: Agent[None],
            prompt: str,
            *,
            deps: None = None,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Sending],
        ) -> Result[T]: ...
        @overload
        async def run(
            self,
            prompt: str,
            *,
            deps: D,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Sending],
        ) -> Result[T]: ...

        @overload  # type: ignore[override, no-overload-impl]
        def run_sync(
            self: Agent[None],
            prompt: str,
            *,
            deps: None = None,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Sending],
        ) -> Result[T]: ...
        @overload
        def run_sync(
            self,
            prompt: str,
            *,
            deps: D,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Sending],
        ) -> Result[T]: ...

        @overload  # type: ignore[override, no-overload-impl]
        def stream(
            self: Agent[None],
            prompt: str,
            *,
            deps: None = None,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Sending],
        ) -> Stream[T]: ...
        @overload
        def stream(
            self,
            prompt: str,
            *,
            deps: D,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Sending],
        ) -> Stream[T]: ...

        @overload  # type: ignore[override, no-overload-impl]
        def stream_sync(
            self: Agent[None],
            prompt: str,
            *,
            deps: None = None,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Sending],
        ) -> SyncStream[T]: ...
        @overload
        def stream_sync(
            self,
            prompt: str,
            *,
            deps: D,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Sending],
        ) -> SyncStream[T]: ...

        @overload  # type: ignore[override, no-overload-impl]
        async def resume(
            self: Agent[None],
            session: str,
            *,
            deps: None = None,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Resuming],
        ) -> Result[T]: ...
        @overload
        async def resume(
            self,
            session: str,
            *,
            deps: D,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Resuming],
        ) -> Result[T]: ...

        @overload  # type: ignore[override, no-overload-impl]
        def resume_sync(
            self: Agent[None],
            session: str,
            *,
            deps: None = None,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Resuming],
        ) -> Result[T]: ...
        @overload
        def resume_sync(
            self,
            session: str,
            *,
            deps: D,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Resuming],
        ) -> Result[T]: ...

        @overload  # type: ignore[override, no-overload-impl]
        def resume_stream(
            self: Agent[None],
            session: str,
            *,
            deps: None = None,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Resuming],
        ) -> Stream[T]: ...
        @overload
        def resume_stream(
            self,
            session: str,
            *,
            deps: D,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Resuming],
        ) -> Stream[T]: ...

        @overload  # type: ignore[override, no-overload-impl]
        def resume_stream_sync(
            self: Agent[None],
            session: str,
            *,
            deps: None = None,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Resuming],
        ) -> SyncStream[T]: ...
        @overload
        def resume_stream_sync(
            self,
            session: str,
            *,
            deps: D,
            output: Output[T] = ...,
            check: Check[T] | None = None,
            **options: Unpack[_Resuming],
        ) -> SyncStream[T]: ...

        def connected(self) -> AbstractAsyncContextManager[Self]: ...  # type: ignore[override]
        def connected_sync(self) -> AbstractContextManager[Self]: ...  # type: ignore[override]
