"""`Question`: what all the rows of a run share."""

import contextlib
import copy
import hashlib
from collections.abc import Awaitable, Sequence
from typing import Generic, Self, TypeVar

from .._util.jsonio import Json, encode
from ..core.result import Result
from ..core.schema import Output, shape_of
from ..errors import ConfigError
from ..loop import Check, Journal, Loop, RunContext, Typed, opening, setup_for
from ..loop.inputs import read_content, user_content
from ..wire import Claude, RequestOptions, Reuse, Wrapper
from ..wire.route import Route
from ..wire.transport import ANTHROPIC
from .rows import Prompt

T = TypeVar("T")

DIGEST_BYTES = 20


class _Converted(list[Json]):
    """A row's content, with what was converted to make it."""

    def __init__(self, content: list[Json], notices: list[str]) -> None:
        super().__init__(content)
        self.notices = notices


class Question(Generic[T]):
    def __init__(
        self,
        claude: Claude,
        system: str,
        output: Output[T],
        max_tokens: int | None = None,
        check: Check[T] | None = None,
        repeat: int = 0,
    ) -> None:
        """Questions that differ in their `repeat` share no answers."""
        claude.cap(max_tokens)
        self.claude = claude
        self.system = system
        self._output, self._max_tokens, self._check = output, max_tokens, check
        self._setup = setup_for((), system, [])
        self._shape = shape = shape_of(output)
        native = Typed(claude, output, check, shape).schema
        # The endpoint is in, so that a simulator's answers never pass for the API's. `max_tokens` and `cache` are out:
        # a whole answer is the same under any, and raising the cap for a few cut rows must not discard the rest.
        endpoint = getattr(claude.route.client, "base_url", None) or claude.route.address()[1] or ANTHROPIC
        settings = (str(endpoint), claude.model.id, claude.thinking, claude.effort, claude.betas, claude.extra_body)
        schema = None if shape.is_text else shape.prompted.schema
        self._shared = hashlib.sha256(encode((settings, system, schema, native)))
        if repeat:
            self._shared.update(b"repeat %d" % repeat)

    @property
    def fingerprint(self) -> str:
        """The same for questions that share their answers."""
        return self._shared.hexdigest()

    @property
    def schema(self) -> Json | None:
        """If the output was given as one."""
        return self._output if isinstance(self._output, dict) else None

    def needing_no_key(self) -> Self:
        """For a pass that sends nothing."""
        with contextlib.suppress(ConfigError):
            self.claude.route.transport()
            return self
        other = copy.copy(self)
        other.claude = copy.copy(self.claude)
        other.claude.route, other.claude.fallback = Route("unused", None, self.claude.route.base_url, None), ()
        return other

    async def content(self, prompt: object) -> list[Json]:
        if isinstance(prompt, str):
            return user_content(prompt)
        if not isinstance(prompt, Prompt):
            raise ConfigError(f"a prompt is a string or a lobes.Prompt, not {type(prompt).__name__}")
        notices: list[str] = []
        content = await read_content(prompt.text, prompt.attach, notices.append)
        return _Converted(content, notices) if notices else content

    def digest(self, content: list[Json]) -> bytes:
        whole = self._shared.copy()
        whole.update(encode(content))
        return whole.digest()[:DIGEST_BYTES]

    def answer(
        self, run: RunContext, content: list[Json], wrappers: Sequence[Wrapper], shared: int = 0
    ) -> Awaitable[Result[T]]:
        """Other rows begin with the same `shared` blocks."""
        if isinstance(content, _Converted):
            for notice in content.notices:
                run.notice(notice)
            content = list(content)
        goal = Typed(self.claude, self._output, self._check, self._shape)
        journal = Journal(opening((), self._setup, content, goal.instructions))
        options = RequestOptions(self._max_tokens, reuse=Reuse("map", shared=shared, trail=run.trail))
        return Loop(run, self.claude, journal, goal, options, wrappers=wrappers).answer()
