"""Asking, once or streamed."""

from __future__ import annotations

from ..files import Attachments, Briefs, as_briefs, read_briefs, user_content
from ..log import current_setup
from ..loop import Check, History, Journal, Turn, Typed, log_of, opening, setup_for
from ..models import DEFAULT_MODEL
from ..result import Result
from ..schema import Output, T
from ..stream import Emit, Stream, blocking_stream
from ..sync import blocking
from ..wire import Ask, ModelLike, as_claude

_REMEMBERED_BRIEFS = 256


class Atom:
    """One typed answer, continued by passing its episode back as `on`. It stores nothing."""

    def __init__(self, model: ModelLike = DEFAULT_MODEL, *, briefs: Briefs | None = None) -> None:
        self.claude = as_claude(model)
        self.briefs = as_briefs(briefs)
        self._used_briefs: set[int] = set()

    async def ask(
        self,
        prompt: str,
        *,
        output: Output[T] = str,  # type: ignore[assignment]
        on: History | None = None,
        attach: Attachments | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
    ) -> Result[T]:
        """Ask once, and again with the errors if the answer is not a valid `output` or fails `check`.

        `briefs` replace the atom's own, or those of the episode that is continued.
        """
        return await self._turn(prompt, output, on, attach, briefs, max_tokens, check).run()

    def stream(
        self,
        prompt: str,
        *,
        output: Output[T] = str,  # type: ignore[assignment]
        on: History | None = None,
        attach: Attachments | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
    ) -> Stream[T]:
        """`ask`, with events on the way: `async with atom.stream(...) as stream`."""

        async def work(emit: Emit) -> Result[T]:
            return await self._turn(prompt, output, on, attach, briefs, max_tokens, check, emit).run()

        return Stream(work)

    ask_sync = blocking(ask)
    stream_sync = blocking_stream(stream)

    def _turn(
        self,
        prompt: str,
        output: Output[T],
        on: History | None,
        attach: Attachments | None,
        briefs: Briefs | None,
        max_tokens: int | None,
        check: Check[T] | None,
        emit: Emit | None = None,
    ) -> Turn[T]:
        self.claude.cap(max_tokens)
        goal, log = Typed(self.claude, output, check), log_of(on)
        kept = current_setup(log) if briefs is None else None
        system = kept.data["system"] if kept else read_briefs(self.briefs if briefs is None else briefs)
        entries = opening(log, setup_for(log, system, []), user_content(prompt, attach), goal.instructions)
        # Writing to the cache costs extra, so only what has shown that it comes again is marked.
        ask = Ask(max_tokens, cache_setup=self._used_before(system) or bool(log), cache_history=bool(log))
        return Turn(self.claude, Journal((*log, *entries)), goal, ask, emit=emit)

    def _used_before(self, system: str) -> bool:
        if hash(system) in self._used_briefs:
            return True
        if len(self._used_briefs) >= _REMEMBERED_BRIEFS:
            self._used_briefs.clear()
        self._used_briefs.add(hash(system))
        return False

    def __repr__(self) -> str:
        return f"Atom({self.claude.model.id!r})"
