"""Making room in the context window. The log stays whole: a summary stands in for its start."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from .._util.jsonio import Json
from ..core.blocks import text_block
from ..core.episode import answer_text
from ..core.log import Entry, last
from ..errors import APIError
from ..wire import RequestOptions, Sender, judge
from ..wire.failures import is_overflow
from ..wire.size import likely_tokens
from ..wire.transcript import COMPACTION_BETA
from .opening import note

FULL_SHARE = 0.8

_SUMMARISE = (
    "The conversation so far is about to be replaced by your summary of it. Write that summary now, and call no tool. "
    "Keep the user's goals and constraints, the facts and identifiers learnt, which actions have been taken and with "
    "what outcome, and what remains to do."
)
_ONLY_FOR_REPLIES: Json = {"context_management": None, "stop_sequences": None, "tool_choice": None}


def is_crowded(sender: Sender, log: Sequence[Entry], threshold: int | None) -> bool:
    transcript = sender.transcript(log)
    if threshold is None and transcript.model.context_window:
        threshold = int(transcript.model.context_window * FULL_SHARE)
    return threshold is not None and likely_tokens(transcript) > threshold


async def compact(sender: Sender, log: Sequence[Entry], ask: RequestOptions, instructions: str | None) -> list[Entry]:
    """The entries to append, or none if nothing can be summarised."""
    for keep in _cuts(log):
        summariser = Sender(sender.claude, sender.gates)
        marks = [entry for index, entry in enumerate(log) if entry.kind == "withheld" and index >= keep]
        try:
            summary = await _summarise(summariser, [*log[:keep], *marks], ask)
        except APIError as error:
            if is_overflow(error):
                continue
            raise
        finally:
            sender.charges += summariser.charges
        sender.notice("the history neared the context window, so a summary now stands in for its start")
        carry_on = "Carry on with the task from where the summary leaves off." + (f"\n\n{instructions or ''}").rstrip()
        return [Entry("compaction", keep=keep, **summary), *([note(carry_on)] if keep == len(log) else ())]
    return []


def _cuts(log: Sequence[Entry]) -> Iterator[int]:
    """Where a summary may end, latest first. No cut parts a call from its result."""
    replied, compacted = last(log, "reply"), last(log, "compaction")
    if replied <= compacted or replied == last(log, "reply", "user", "note", "result"):  # Nothing new, or paused.
        return
    # Messages that are still unanswered stay out of it, and with them any that was rejected.
    yield next((index for index in range(replied, len(log)) if log[index].kind == "user"), len(log))
    # If that much no longer fits in one request, an earlier request did.
    replies = [index for index in range(compacted + 1, replied + 1) if log[index].kind == "reply"]
    while replies:
        yield replies[-1]
        replies = replies[: len(replies) // 2]


async def _summarise(sender: Sender, log: Sequence[Entry], ask: RequestOptions) -> Json:
    # The call's own cap may be too small for a summary.
    ask = replace(ask, schema=None, max_tokens=None, cache_history=True)
    transcript = sender.transcript(log)
    if all(claude.model.compaction for claude in sender.claude.chain) and transcript.may_use(COMPACTION_BETA):
        body = _ONLY_FOR_REPLIES | {"compaction": {"type": "summarize"}}
        try:
            attempt = await sender.send(log, replace(ask, body=body, betas=(COMPACTION_BETA,)))
        except APIError as error:
            if error.status != 400 or is_overflow(error):
                raise
        else:
            for block in attempt.parser.message["content"]:
                if block["type"] == "compaction" and block.get("content"):
                    return {"block": block}
    body = _ONLY_FOR_REPLIES | ({"tool_choice": {"type": "none"}} if transcript.tools else {})
    attempt = await sender.send([*log, Entry("user", content=[text_block(_SUMMARISE)])], replace(ask, body=body))
    message = attempt.parser.message
    summary = answer_text(message["content"]).strip()
    if judge(message, attempt.request.max_tokens) != "answer" or not summary:
        raise APIError("the model wrote no summary of the history, which no longer fits", retryable=True)
    return {"summary": summary}
