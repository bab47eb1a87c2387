"""Making room in the context window. The log stays whole: a summary stands in for its start."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from .._util.jsonio import Json, encode
from ..core.blocks import answer_text, as_plain_text, text_block
from ..core.log import Entry, calls_in, last, withdrawn, withheld
from ..errors import APIError, ConfigError
from ..wire import ReplySource, RequestOptions, judge
from ..wire.encoding import with_marks
from ..wire.remedies import lacks_room
from ..wire.size import measure
from ..wire.transcript import COMPACTION_BETA
from .opening import note

FULL_SHARE = 0.8
SMALL_WINDOW = 16_000
"""Tokens, for a model whose context window is not known."""
SUMMARISED = "the history neared what one request can hold, so a summary now stands in for its start"

_SUMMARISE = (
    "The conversation so far is about to be replaced by your summary of it. Write that summary now, and call no tool. "
    "Keep the user's goals and constraints, the facts and identifiers learnt, which actions have been taken and with "
    "what outcome, and what remains to do."
)
_ONLY_FOR_REPLIES: Json = {"context_management": None, "stop_sequences": None, "tool_choice": None}


@dataclass(frozen=True)
class Compaction:
    threshold: int | None
    """Tokens; by default, most of the model's window."""
    restate: Callable[[Sequence[Entry]], Awaitable[list[Entry]]]
    """Given the compacted log, the entries that bring back what a summary must not lose."""

    def is_due(self, source: ReplySource, log: Sequence[Entry]) -> bool:
        transcript, threshold = source.transcript(log), self.threshold
        if threshold is None and transcript.model.context_window:
            threshold = int(transcript.model.context_window * FULL_SHARE)
        return threshold is not None and measure(transcript).likely > threshold

    async def entries(
        self, source: ReplySource, log: Sequence[Entry], options: RequestOptions, instructions: str | None
    ) -> list[Entry]:
        """The entries to append, or none if nothing can be summarised."""
        for keep in _cuts(log):
            marks = [entry for entry in log[keep:] if entry.kind == "withheld"]
            try:
                summary = await _summarise(source.for_another_log(), [*log[:keep], *marks], options)
            except (APIError, ConfigError) as error:
                if lacks_room(error):
                    continue
                raise
            return await self._standing_in(log, keep, summary, instructions)
        return []

    async def from_text(
        self, source: ReplySource, log: Sequence[Entry], options: RequestOptions, instructions: str | None
    ) -> list[Entry]:
        """For a history that the API refuses as it is: the model summarises an account of it in plain text."""
        keep, room = first_unanswered(log), (source.claude.model.context_window or SMALL_WINDOW) * 2
        account = "\n\n".join(as_text(log, keep))[-room:]
        told = Entry("user", content=[text_block(f"<conversation>\n{account}\n</conversation>")])
        summary = await _written_summary(source.for_another_log(), [told], options)
        if calls := calls_in(log[last(log, "reply")]):
            summary += "\n\nThe latest tool calls, which have been answered and are not to be repeated:\n"
            summary += "\n".join(map(_call_text, calls))
        return await self._standing_in(log, keep, {"summary": summary}, instructions)

    async def _standing_in(
        self, log: Sequence[Entry], keep: int, summary: Json, instructions: str | None
    ) -> list[Entry]:
        carry_on = f"Carry on with the task from where the summary leaves off.\n\n{instructions or ''}".rstrip()
        entries = [Entry("compaction", keep=keep, **summary), *([note(carry_on)] if keep == len(log) else ())]
        return entries + await self.restate([*log, *entries])


def first_unanswered(log: Sequence[Entry]) -> int:
    """Messages that are still unanswered stay out of a summary, and with them any that was rejected."""
    return next((index for index in range(last(log, "reply"), len(log)) if log[index].kind == "user"), len(log))


def as_text(log: Sequence[Entry], stop: int) -> Iterator[str]:
    start, skipped = 0, withdrawn(log)
    if (compacted := last(log, "compaction")) >= 0:
        data = log[compacted].data
        start = data["keep"]
        yield f"Earlier: {data['block']['content'] if 'block' in data else data['summary']}"
    marks = withheld(log, skipped)
    for index in range(start, stop):
        entry = log[index]
        if entry.kind in ("user", "note") and index not in skipped:
            yield "User: " + as_plain_text(with_marks(entry, marks.get(index, {})).content)
        elif entry.kind == "reply":
            yield "\n".join(["Assistant: " + answer_text(entry.content), *map(_call_text, calls_in(entry))])
        elif entry.kind == "result":
            yield "Result: " + ("[left out]" if index in marks else as_plain_text(entry.content))


def _call_text(call: Json) -> str:
    return f"Call: {call['name']} {encode(call['input']).decode()}"


def _cuts(log: Sequence[Entry]) -> Iterator[int]:
    """Where a summary may end, latest first. No cut parts a call from its result."""
    replied, compacted = last(log, "reply"), last(log, "compaction")
    if replied <= compacted or replied == last(log, "reply", "user", "note", "result"):  # Nothing new, or paused.
        return
    yield first_unanswered(log)
    # If that much no longer fits in one request, an earlier request did.
    replies = [index for index in range(compacted + 1, replied + 1) if log[index].kind == "reply"]
    while replies:
        yield replies[-1]
        replies = replies[: len(replies) // 2]


def _for_a_summary(options: RequestOptions) -> RequestOptions:
    """The call's own cap may be too small for one, and what it replaces is not worth caching."""
    return replace(options, schema=None, max_tokens=None, reuse=options.reuse and replace(options.reuse, ends=True))


async def _summarise(source: ReplySource, log: Sequence[Entry], options: RequestOptions) -> Json:
    options = _for_a_summary(options)
    transcript = source.transcript(log)
    if all(claude.model.compaction for claude in source.claude.chain) and transcript.may_use(COMPACTION_BETA):
        body = _ONLY_FOR_REPLIES | {"compaction": {"type": "summarize"}}
        try:
            attempt = await source.reply(log, replace(options, body=body, betas=(COMPACTION_BETA,)))
        except APIError as error:
            if error.status != 400 or lacks_room(error):
                raise
        else:
            for block in attempt.message["content"]:
                if block["type"] == "compaction" and block.get("content"):
                    return {"block": block}
    return {"summary": await _written_summary(source, log, options)}


async def _written_summary(source: ReplySource, log: Sequence[Entry], options: RequestOptions) -> str:
    options = _for_a_summary(options)
    body = _ONLY_FOR_REPLIES | ({"tool_choice": {"type": "none"}} if source.transcript(log).tools else {})
    attempt = await source.reply([*log, Entry("user", content=[text_block(_SUMMARISE)])], replace(options, body=body))
    message = attempt.message
    summary = answer_text(message["content"]).strip()
    if judge(message, attempt.request.max_tokens) != "answer" or not summary:
        raise APIError("the model wrote no summary of the history, which no longer fits", retryable=True)
    return summary
