"""The loop: from the log's last message to a valid answer. What to do next is always read from the log, so a turn that
is resumed after a crash takes the same path as a new one."""

import contextlib
from collections.abc import Sequence
from typing import Generic, TypeVar

from .._util.jsonio import Json, encode
from ..core.blocks import answer_text
from ..core.citations import add_document_urls
from ..core.log import Entry, call_history, calls_in, final_reply, last, open_calls
from ..core.result import Result
from ..core.schema import Invalid
from ..core.turns import final_text
from ..errors import APIError, ConfigError, InvalidOutputError, LimitError, LobesError, RefusedError, TruncatedError
from ..events import Emit, Partial, Reset, Text
from ..tools import Outcome, Toolbox
from ..wire import Attempt, Claude, ReplySource, RequestOptions, Wrapper, judge, why_void
from ..wire.reply import declined
from .calls import Calls
from .children import UNIQUE_ID_CHARS
from .compaction import SUMMARISED, Compaction
from .context import RunContext
from .goal import Goal
from .items import Items
from .journal import Journal
from .opening import note
from .partials import with_partials
from .plans import result_entry
from .recovery import Recovery, is_refusal
from .sources import for_result

T = TypeVar("T")

MAX_TURNS = 40
MAX_VOID_REPLIES = 2
MAX_IDENTICAL_FAILURES = 3

_NO_TOOLS = Toolbox()


class Loop(Generic[T]):
    def __init__(
        self,
        run: RunContext,
        claude: Claude,
        journal: Journal,
        goal: Goal[T],
        options: RequestOptions,
        toolbox: Toolbox = _NO_TOOLS,
        *,
        max_turns: int = MAX_TURNS,
        compaction: Compaction | None = None,
        wrappers: Sequence[Wrapper] = (),
    ) -> None:
        """`max_turns` counts replies. `wrappers` stand around each attempt, outside the ledger."""
        self.run, self.claude, self.journal, self.goal = run, claude, journal, goal
        self.options, self.toolbox, self.max_turns, self._compaction = options, toolbox, max_turns, compaction
        for notice in toolbox.notices:
            run.notice(notice)
        self._source = ReplySource(
            claude, (*wrappers, run.ledger.around), run.notice, run.patience, journal.transcripts
        )
        self._calls: Calls | None = None
        self._call_ids: set[str] | None = None
        self._replies = self._reasks = self._voids = self._cache_misses = 0
        self._failures: list[bytes] = []
        self._blames_message = True
        self._items: Items | None = None

    async def answer(self) -> Result[T]:
        log = self.journal.log
        try:
            output = await self._until_answered()
        except LobesError as error:
            await self._reject_if_refused(error)
            raise
        if self._replies > 3 and self._cache_misses == self._replies:
            self.run.notice("the prompt cache was written and never read: the start of the prompt keeps changing")
        model = log[last(log, "reply")].data["message"].get("model") or self.claude.model.id
        found = for_result(log, self.goal.partial is not None, self.claude, self.run.emit)
        return self.run.result(output, self.journal.episode(), model, **found)

    async def _until_answered(self) -> T:
        log = self.journal.log
        while True:
            if calls := open_calls(log):
                finishing = [call for call in calls if call["name"] == self.goal.tool]
                self._calls = self._calls or Calls(self.run, self.journal, self.toolbox)
                await self._calls.settle([call for call in calls if call not in finishing])
                if not finishing:
                    self._stop_if_stuck(calls)
                    continue
                try:
                    return await self._finish(finishing, alone=len(calls) == 1)
                except Invalid as invalid:
                    failure = Outcome.failure(self._complaint(invalid, encode(finishing[0]["input"]).decode()))
                    self.journal.stage(*(result_entry(call["id"], failure) for call in finishing))
            elif reply := final_reply(log):
                text = final_text(log, typed=self.goal.partial is not None)
                try:
                    return await self._read(text, reply)
                except Invalid as invalid:
                    self.journal.stage(note(self._complaint(invalid, text)))
            else:
                await self._request()

    async def _request(self) -> None:
        if self._replies >= self.max_turns:
            raise LimitError(f"no answer after max_turns={self.max_turns} replies", limit="max_turns")
        attempt = await self._send()
        message, emit = attempt.message, self.run.emit
        self._replies += 1
        self._cache_misses += bool(attempt.plan and attempt.plan.marks.end) and any(
            it.usage.cache_write_tokens and not it.usage.cache_read_tokens for it in attempt.charges
        )
        try:
            kind = judge(message, attempt.request.max_tokens)
        except TruncatedError as error:
            if error.max_tokens is None and await self._compact():
                return self._reset(str(error))
            raise
        if kind == "void":
            self._voids += 1
            reason = f"the reply was unusable: {why_void(message)}"
            if self._voids > MAX_VOID_REPLIES:
                raise InvalidOutputError(f"{reason}, {self._voids} times", errors=[reason])
            return self._reset(reason)
        self._voids = 0
        if kind == "paused" and emit and not self.goal.partial and answer_text(message["content"]):
            emit(Text("\n\n"))  # As in the result, where what follows a pause is a new paragraph.
        for change in message.get("input_transformations") or ():
            if change.get("type") == "thinking_dropped":
                self.run.notice("the API dropped earlier thinking that is bound to another prefix, model or account")
        native = {"native": True} if attempt.native else {}
        add_document_urls(self.journal.log, message)
        reply = Entry("reply", message=message, prefix=attempt.request.prefix, **native)
        if kind == "calls":
            self._make_ids_unique(reply)
        return self.journal.stage(reply)

    def _make_ids_unique(self, reply: Entry) -> None:
        """A gateway may give two calls one id, and an approval or an idempotency key would then fit both."""
        journal = self.journal
        if self._call_ids is None:
            self._call_ids = {call["id"] for it in journal.log if it.kind == "reply" for call in calls_in(it)}
        for call in calls_in(reply):
            if len(call["id"]) < UNIQUE_ID_CHARS:
                call["id"] += journal.id_suffix
            if call["id"] in self._call_ids or (journal.omitted and len(call["id"]) < UNIQUE_ID_CHARS):
                call["id"] += f"_at{journal.length}"
            self._call_ids.add(call["id"])

    async def _send(self) -> Attempt:
        source, log, recovery = self._source, self.journal.log, None
        while True:
            try:
                if self.goal.schema and not source.takes_schema(log):
                    self.goal.relax()
                    self.run.notice("the API cannot enforce the output schema here, so it went in the prompt")
                    (log.append if recovery else self.journal.stage)(note(self.goal.instructions or ""))
                if not recovery and self._compaction and self._compaction.is_due(source, log):
                    await self._compact()
                self.options.schema = self.goal.schema
                attempt = await source.reply(log, self.options, self._emit_for_request())
                if attempt.message.get("stop_reason") == "refusal":
                    raise declined(attempt.message)
                break
            except (APIError, ConfigError, RefusedError) as error:
                recovery = recovery or Recovery(self._source, log, self.goal, self.options, self._compaction)
                if not await recovery.has_another_way(error, source.last):
                    self._blames_message = recovery.blames_message
                    raise
                if isinstance(error, RefusedError):
                    self._reset(str(error))
                source, log = self._source.for_another_log(), recovery.log
        if recovery:
            self.journal.stage(*recovery.entries)
            for notice in recovery.notices:
                self.run.notice(notice)
        return attempt

    def _emit_for_request(self) -> Emit | None:
        if (emit := self.run.emit) is None or self.goal.partial is None:
            return emit
        self._items = Items(self.goal.output, emit)
        return with_partials(self._items.relay, self.goal.partial)

    async def _compact(self) -> bool:
        if not self._compaction:
            return False
        entries = await self._compaction.entries(self._source, self.journal.log, self.options, self.goal.instructions)
        if entries:
            self.run.notice(SUMMARISED)
            await self.journal.append(*entries)
        return bool(entries)

    async def _read(self, text: str, reply: Entry) -> T:
        if self.goal.check:
            await self.journal.append()  # The check may take long.
        with self.run.user_code() if self.goal.check else contextlib.nullcontext():
            output = await self.goal.read(text, bool(reply.data.get("native")))
        if not text.strip():
            self.run.notice("the model ended its turn without a word")
        if self.run.emit and self.goal.partial:
            data = self.goal.partial(text)
            (self._items or Items(self.goal.output, self.run.emit)).offer(data, is_whole=True)
            self.run.emit(Partial(data))
        return output

    async def _finish(self, calls: list[Json], alone: bool) -> T:
        if not alone:
            raise Invalid([f"call {self.goal.tool} once and by itself, after you have read all other results"])
        output = await self.goal.take(calls[0]["input"])
        await self.journal.append(result_entry(calls[0]["id"], Outcome([])))
        return output

    def _complaint(self, invalid: Invalid, text: str) -> str:
        self._reasks += 1
        return self.goal.reask(invalid, text, self._reasks, self.run.emit)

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
        if self.run.emit:
            self.run.emit(Reset(reason))

    async def _reject_if_refused(self, error: LobesError) -> None:
        """Otherwise a message that the API will never take would go out again with each later one."""
        log = self.journal.log
        refused = isinstance(error, RefusedError | ConfigError) or (is_refusal(error) and self._blames_message)
        if budget := self.run.ledger.budget:  # What a whole budget cannot pay for, the next turn's cannot either.
            refused |= error in budget.refusals and not budget.spent
        if refused and last(log, "user") > last(log, "reply", "rejected"):
            with contextlib.suppress(LobesError):  # The first error is the one to report.
                await self.journal.append(Entry("rejected"))
