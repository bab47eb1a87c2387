"""`Recovery`: other ways to ask, after a request was refused. A remedy is stored only if the request then succeeds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..core.blocks import text_block
from ..core.log import Entry, calls_in, last, withdrawn, withheld
from ..errors import APIError, LobesError, RefusedError
from ..wire import Attempt, ReplySource, RequestOptions
from ..wire.failures import is_mismatch, is_overflow, lost_file, lost_url, refuses_files, stops_all_requests
from ..wire.remedies import NOTICES, lacks_room, next_mode, refuses_schema, withholding, without_lost_files
from .compaction import SUMMARISED, Compaction, as_text, first_unanswered
from .goal import Goal
from .opening import note

SHORT_HISTORY_CHARS = 20_000
"""To summarise so little costs no more than to check first whether a summary would help."""

_CHECK = "[This is only a check of the connection. Do nothing that was asked, call no tool, and answer in one word.]"
_LEFT_OUT = "[The call ran, but this part of its result is left out, since a request that held it was refused.]"
_WITHDRAWN = "[A message was here. It was never answered, and is left out, since a request that held it was refused.]"


def is_refusal(error: LobesError) -> bool:
    """Whether the API refused what the request held, as far as its answer tells."""
    if not isinstance(error, APIError):
        return False
    if lost_file(error) or refuses_files(error):
        return True
    return error.status in (400, 413, 422) and not stops_all_requests(error)


def may_be_refusal(error: LobesError) -> bool:
    """Also a firewall's or a moderator's answer, which cannot be told from a cloud's for a key that lacks a right."""
    is_blocked = isinstance(error, APIError) and error.status in (403, 406, 415, 451)
    return is_refusal(error) or (is_blocked and getattr(error, "type", None) != "permission_error")


class Recovery:
    """Known refusals have their remedies. For any other, all that is known is that the request before was accepted."""

    def __init__(
        self,
        source: ReplySource,
        log: Sequence[Entry],
        goal: Goal[Any],
        options: RequestOptions,
        compaction: Compaction | None,
    ) -> None:
        self._source, self._goal, self._options, self._compaction = source, goal, options, compaction
        self.log = list(log)
        """With the remedies that are on trial."""
        self._start = len(log)
        self.notices: list[str] = []
        self.blames_message = True
        """False once a request without the caller's message has been refused too."""
        self._tried: set[str] = set()

    @property
    def entries(self) -> list[Entry]:
        return self.log[self._start :]

    async def has_another_way(self, error: LobesError, attempt: Attempt | None) -> bool:
        if isinstance(error, RefusedError):  # Its own turn fails, but what the model declined must not fail the next.
            return last(self.log, "user") > last(self.log, "reply") and self._without_unanswered(error)
        if isinstance(error, APIError) and attempt and (lost_file(error) or lost_url(error)):
            if lost_file(error) and attempt.claude.route is not self._source.claude.route:
                self.blames_message = False  # The file may well be with the first model's account.
                return False
            marks = without_lost_files(error, self.log, attempt)
            return bool(marks) and self._try(f"a mark stands in for an earlier file: {error}", *marks)
        return await self._known(error, attempt) or (may_be_refusal(error) and await self._unknown(error))

    async def _known(self, error: LobesError, attempt: Attempt | None) -> bool:
        if isinstance(error, APIError) and attempt:
            if mode := next_mode(error, attempt, self._source.claude, self._tried):
                self._tried.add(mode.data["name"])
                return self._try(NOTICES[mode.data["name"]], mode)
            if refuses_schema(error, attempt):
                self._goal.relax()
                told = [note(self._goal.instructions)] if self._goal.instructions else []
                return self._try("the API refused the output schema, so it went in the prompt", *told)
            if is_overflow(error) and await self._summarise():
                return True
        if marks := withholding(error, self.log):
            return self._try(f"a mark stands in for part of the tools' results: {error}", *marks)
        return lacks_room(error) and await self._summarise()

    async def _unknown(self, error: LobesError) -> bool:
        """Send it once more unchanged, then without what no reply has followed, then with a summary for the history."""
        has_history = last(self.log, "reply") >= 0
        if not (has_history or self._message_marks()) or "summary" in self._tried or self._is_callers_choice(error):
            return False
        if not (self.entries or "again" in self._tried):
            self._tried.add("again")
            return True
        if self._without_unanswered(error):
            return True
        self._tried.add("summary")
        if self._compaction is None or not has_history:
            return False
        if (is_checked := self._is_long()) and not await self._can_summary_help():
            return False
        # The refused words may be in the history's own text. The last reply is the first suspect.
        for log in (self.log, _stripped(self.log, last(self.log, "reply")), _stripped(self.log, 0)):
            try:
                entries = await self._compaction.from_text(self._source, log, self._options, self._goal.instructions)
            except APIError as refusal:
                if not may_be_refusal(refusal):
                    raise
                if not (is_checked := is_checked or await self._can_summary_help()):
                    return False
            else:
                return self._try(f"the API refused the history, so a summary now stands in for it: {error}", *entries)
        self.blames_message = False
        return False

    def _without_unanswered(self, error: LobesError) -> bool:
        if marks := self._result_marks():
            return self._try(f"a mark stands in for the tools' latest results: {error}", *marks)
        marks = self._message_marks()
        return bool(marks) and self._try(f"an earlier message, whose turn had failed, is withdrawn: {error}", *marks)

    async def _can_summary_help(self) -> bool:
        if await self._is_accepted(keep := first_unanswered(self.log)):
            return True
        self.blames_message = keep < len(self.log) and await self._is_accepted(len(self.log))
        return False

    def _is_long(self) -> bool:
        return sum(map(len, as_text(self.log, first_unanswered(self.log)))) > SHORT_HISTORY_CHARS

    async def _is_accepted(self, keep: int) -> bool:
        """Whether the request is accepted with only the entries from `keep` on. If not, no summary would help."""
        log = [*self.log, Entry("compaction", keep=keep, summary="(Left out.)"), note(_CHECK)]
        try:
            await self._source.for_another_log().reply(log, replace(self._options, schema=self._goal.schema))
        except APIError as refusal:
            if not may_be_refusal(refusal):
                raise
            return False
        return True

    def _is_callers_choice(self, error: LobesError) -> bool:
        return self._source.claude.on_mismatch == "error" and isinstance(error, APIError) and is_mismatch(error)

    def _result_marks(self) -> list[Entry]:
        """For each part of the results that no accepted request has held."""
        since = list(enumerate(self.log))[last(self.log, "reply") :]
        ran = {entry.data["id"] for _, entry in since if entry.kind == "started"}
        marked = {(entry.data["entry"], entry.data["block"]) for _, entry in since if entry.kind == "withheld"}
        return [
            Entry("withheld", entry=index, block=at, mark=_LEFT_OUT)
            for index, entry in since
            if entry.kind == "result" and entry.data["id"] in ran
            for at in range(len(entry.content))
            if (index, at) not in marked
        ]

    def _message_marks(self) -> list[Entry]:
        """For each part of the messages that go along with the last, since their own turns failed before any reply."""
        skipped = withdrawn(self.log)
        marked = withheld(self.log, skipped)
        return [
            Entry("withheld", entry=index, block=at, mark=_WITHDRAWN)
            for index in range(last(self.log, "reply") + 1, last(self.log, "user"))
            if self.log[index].kind == "user" and index not in skipped
            for at in range(len(self.log[index].content))
            if at not in marked.get(index, ())
        ]

    async def _summarise(self) -> bool:
        if self._compaction is None:
            return False
        try:
            entries = await self._compaction.entries(self._source, self.log, self._options, self._goal.instructions)
        except APIError as error:
            if not may_be_refusal(error):
                raise
            return False
        return bool(entries) and self._try(SUMMARISED, *entries)

    def _try(self, notice: str, *entries: Entry) -> bool:
        self.notices.append(notice)
        self.log += entries
        return True


def _stripped(log: Sequence[Entry], start: int) -> list[Entry]:
    """A log to summarise, which from `start` on has only the caller's own words and the names of the calls."""
    mark, stripped = text_block("[left out]"), list(log)
    for index, entry in list(enumerate(log))[start : first_unanswered(log)]:
        if entry.kind == "reply":
            calls = [call | {"input": {"arguments": mark["text"]}} for call in calls_in(entry)]
            stripped[index] = Entry("reply", message={"content": [mark, *calls]})
        elif entry.kind in ("result", "note"):
            stripped[index] = Entry(entry.kind, **entry.data | {"content": [mark]})
        elif entry.kind == "compaction":
            stripped[index] = Entry("compaction", keep=entry.data["keep"], summary=mark["text"])
    return stripped
