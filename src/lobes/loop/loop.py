"""One turn, from the log's last message to a valid answer. What to do next is always read from the log, so a turn that
is resumed after a crash takes the same path as a new one."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from .._util.jsonio import Json, encode
from ..core.cost import totals
from ..core.episode import Episode, answer_text
from ..core.log import Entry, call_history, final_reply, last, open_calls
from ..core.result import Result
from ..core.schema import Invalid
from ..errors import APIError, ConfigError, InvalidOutputError, LimitError, LobesError, RefusedError, TruncatedError
from ..events import Emit, Partial, Reset, Text
from ..tools import Context, Outcome, Toolbox
from ..wire import Attempt, Claude, Gate, RequestOptions, Sender, judge
from ..wire.failures import is_overflow
from ..wire.remedies import NOTICES, next_mode, refuses_schema, withholding
from .calls import Approver, Calls, result_entry
from .compaction import compact, is_crowded
from .goal import Goal
from .journal import Journal
from .opening import note
from .partials import with_partials

T = TypeVar("T")

MAX_TURNS = 40
MAX_VOID_REPLIES = 2
MAX_IDENTICAL_FAILURES = 3

_NO_TOOLS = Toolbox()
_NO_CONTEXT = Context(None, None, None, "")


@dataclass(repr=False, eq=False)
class Turn(Generic[T]):
    claude: Claude
    journal: Journal
    goal: Goal[T]
    ask: RequestOptions = field(default_factory=RequestOptions)
    toolbox: Toolbox = _NO_TOOLS
    context: Context[Any] = _NO_CONTEXT
    """Each call gets it with its own `call_id`."""
    approver: Approver | None = None
    gates: Sequence[Gate] = ()
    max_turns: int = MAX_TURNS
    """Replies in this run."""
    compacts: bool = False
    compact_at: int | None = None
    """Tokens; by default, most of the model's window."""
    restate: Callable[[Sequence[Entry]], Awaitable[list[Entry]]] | None = None
    """Given the compacted log, the entries that bring back what a summary must not lose."""
    emit: Emit | None = None
    sender: Sender | None = None
    """In place of one that is made from `claude` and `gates`."""

    def __post_init__(self) -> None:
        self._sender = self.sender or Sender(self.claude, self.gates)
        self._calls: Calls | None = None
        self._replies = self._reasks = self._voids = 0
        self._failures: list[bytes] = []

    async def run(self) -> Result[T]:
        started = time.perf_counter()
        try:
            output = await self._until_answered()
        except BaseException as error:
            await self._record_failure(error)
            raise
        log, charges = self.journal.log, self.journal.charges
        model = log[last(log, "reply")].data["message"].get("model") or self.claude.model.id
        usage, cost = totals(charges)
        if usage.requests > 3 and not usage.cache_read_tokens and charges[-1].usage.cache_write_tokens:
            self._sender.notice("the prompt cache was written and never read: the start of the prompt keeps changing")
        elapsed, notices = time.perf_counter() - started, tuple(self._sender.notices)
        return Result(output, Episode(tuple(log)), usage, cost, model, elapsed, notices, self.context.session)

    async def settle(self, calls: Sequence[Json]) -> None:
        """Give these open calls their results, or raise `ApprovalRequired`."""
        self._calls = self._calls or Calls(self.journal, self.toolbox, self.context, self.approver, self.emit)
        await self._calls.settle(calls)

    async def _until_answered(self) -> T:
        log = self.journal.log
        while True:
            if calls := open_calls(log):
                finishing = [call for call in calls if call["name"] == self.goal.tool]
                await self.settle([call for call in calls if call not in finishing])
                if not finishing:
                    self._stop_if_stuck(calls)
                    continue
                try:
                    return await self._finish(finishing, alone=len(calls) == 1)
                except Invalid as invalid:
                    text = encode(finishing[0]["input"]).decode()
                    failure = Outcome.failure(self._complaint(invalid, text))
                    await self.journal.append(*(result_entry(call["id"], failure) for call in finishing))
            elif reply := final_reply(log):
                text = self._final_text()
                try:
                    return await self._read(text, reply)
                except Invalid as invalid:
                    await self.journal.append(note(self._complaint(invalid, text)))
            else:
                await self._request()

    async def _request(self) -> None:
        if self._replies >= self.max_turns:
            raise LimitError(f"no answer after max_turns={self.max_turns} replies", limit="max_turns")
        attempt = await self._send()
        self._replies += 1
        message = attempt.parser.message
        try:
            verdict = judge(message, attempt.request.max_tokens)
        except TruncatedError as error:
            if error.max_tokens is None and await self._compact():
                return self._reset(str(error))
            raise
        if verdict == "void":
            self._voids += 1
            reason = f"the reply was unusable (stop reason {message['stop_reason']})"
            if self._voids > MAX_VOID_REPLIES:
                raise InvalidOutputError(f"{reason}, {self._voids} times", errors=[reason])
            return self._reset(reason)
        self._voids = 0
        if verdict == "paused" and self.emit and not self.goal.partial and answer_text(message["content"]):
            self.emit(Text("\n\n"))  # As in the result, where what follows a pause is a new paragraph.
        if any(change.get("type") == "thinking_dropped" for change in message.get("input_transformations") or ()):
            self._sender.notice("the API dropped earlier thinking that is bound to another prefix, model or account")
        native = {"native": True} if self.ask.schema else {}
        return await self._append(Entry("reply", message=message, prefix=attempt.request.prefix, **native))

    async def _send(self) -> Attempt:
        tried: set[str] = set()
        while True:
            self.ask.schema, emit = self.goal.schema, self.emit
            if emit and self.goal.partial:
                emit = with_partials(emit, self.goal.partial)
            try:
                if self.compacts and is_crowded(self._sender, self.journal.log, self.compact_at):
                    await self._compact()
                return await self._sender.send(self.journal.log, self.ask, emit)
            except (APIError, ConfigError) as error:
                if not await self._remedy(error, tried):
                    raise

    async def _remedy(self, error: LobesError, tried: set[str]) -> bool:
        """Whether the log has changed in a way that may cure a refused request."""
        if isinstance(error, APIError) and (attempt := self._sender.last):
            if mode := next_mode(error, attempt, self.claude, tried):
                tried.add(mode.data["name"])
                return await self._mend(NOTICES[mode.data["name"]], mode)
            if refuses_schema(error, attempt):
                self.goal.relax()
                told = [note(self.goal.instructions)] if self.goal.instructions else []
                return await self._mend("the API refused the output schema, so it went in the prompt", *told)
            if is_overflow(error) and await self._compact():
                return True
        marks = withholding(error, self.journal.log)
        return bool(marks) and await self._mend(f"a mark stands in for part of the tools' results: {error}", *marks)

    async def _mend(self, notice: str, *entries: Entry) -> bool:
        self._sender.notice(notice)
        await self._append(*entries)
        return True

    async def _compact(self) -> bool:
        if not self.compacts:
            return False
        entries = await compact(self._sender, self.journal.log, self.ask, self.goal.instructions)
        if entries and self.restate:
            entries += await self.restate([*self.journal.log, *entries])
        await self._append(*entries)
        return bool(entries)

    async def _read(self, text: str, reply: Entry) -> T:
        output = await self.goal.read(text, bool(reply.data.get("native")))
        if not text.strip():
            self._sender.notice("the model ended its turn without a word")
        if self.emit and self.goal.partial:
            self.emit(Partial(self.goal.partial(text)))
        return output

    async def _finish(self, calls: list[Json], alone: bool) -> T:
        if not alone:
            raise Invalid([f"call {self.goal.tool} once and by itself, after you have read all other results"])
        output = await self.goal.take(calls[0]["input"])
        await self.journal.append(result_entry(calls[0]["id"], Outcome([])))
        return output

    def _final_text(self) -> str:
        """Text is all that the model wrote since the user's side last spoke; data is the passage that ends it."""
        log = self.journal.log
        since = log[last(log, "user", "note", "result") + 1 :]
        content = [block for entry in since if entry.kind == "reply" for block in entry.content]
        if self.goal.partial and len(content) > 1:
            end = max((at + 1 for at, block in enumerate(content) if block["type"] == "text"), default=0)
            start = max((at for at, block in enumerate(content[:end]) if block["type"] != "text"), default=0)
            content = content[start:end]
        return answer_text(content)

    def _complaint(self, invalid: Invalid, text: str) -> str:
        self._reasks += 1
        return self.goal.reask(invalid, text, self._reasks, self.emit)

    def _stop_if_stuck(self, calls: list[Json]) -> None:
        history = call_history(self.journal.log)
        results = [history[call["id"]]["result"] for call in calls]
        if not all(result.data.get("is_error") for result in results):
            return self._failures.clear()
        failure = encode([(call["name"], call["input"], it.content) for call, it in zip(calls, results, strict=True)])
        self._failures = [*self._failures, failure] if failure in self._failures else [failure]
        if len(self._failures) >= MAX_IDENTICAL_FAILURES:
            message = f"the same call of {calls[0]['name']} failed in the same way {len(self._failures)} times in a row"
            raise LimitError(message, limit="repeated_failure")
        return None

    def _reset(self, reason: str) -> None:
        if self.emit:
            self.emit(Reset(reason))

    async def _append(self, *entries: Entry) -> None:
        """With the charges made since the last time, which stay here if the journal cannot take them."""
        if entries or self._sender.charges:
            await self.journal.append(*entries, charges=tuple(self._sender.charges))
            self._sender.charges.clear()

    async def _record_failure(self, error: BaseException) -> None:
        log = self.journal.log
        refused = isinstance(error, RefusedError | ConfigError) or getattr(error, "status", None) in (400, 413)
        # Otherwise a message that the API will never take would go out again with each later one.
        rejected = [Entry("rejected")] if refused and last(log, "user") > last(log, "reply", "rejected") else []
        if not isinstance(error, GeneratorExit):
            with contextlib.suppress(LobesError):  # The first error is the one to report.
                await self._append(*rejected)
        if isinstance(error, LobesError):
            error.usage, error.cost = totals([*self.journal.charges, *self._sender.charges])
            error.session = self.context.session
