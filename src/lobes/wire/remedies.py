"""Refused requests that another way of asking can cure."""

import contextlib
import re
from collections.abc import Sequence

from .._util.jsonio import Json, decode, encode
from ..core.log import Entry, last, withdrawn, withheld
from ..errors import APIError, LobesError
from .claude import Claude
from .failures import FILE_ID, is_mismatch, is_overflow, lost_container, lost_url, refuses_files
from .refusals import is_about_schema, is_about_strict_tools
from .request import RequestTooLarge, can_drop_blocks
from .source import Attempt

_FEATURE = r"beta|block_binding|tool_addition|tool_removal|tool_definition|compaction|role\W+system|\.role"
_FILES = {"image": re.compile(r"(?i)\bimages?\b"), "document": re.compile(r"(?i)\b(pdf|document)s?\b")}
_TOO_MANY = r"too many|too much media|maximum of \d+|dimensions"
_PATH = r"messages\.\d+(?:\.content\.\d+)+"
_SMALL_BYTES = 2_000  # Leaving out less makes no room.

NOTICES = {
    "drop_block": "the API found replayed thinking bound to another conversation: from here on it drops such thinking",
    "no_thinking": "the API refused replayed thinking, so the thinking so far is left out",
    "plain": "the endpoint refused a beta or a system message, so this conversation goes on without them",
    "no_strict": "the endpoint refused strict tools, so lobes alone checks their arguments",
    "new_container": "the container in which code ran is gone, with the files made in it, so a new one takes its place",
}


def refuses_schema(error: APIError, attempt: Attempt) -> bool:
    return bool(attempt.options.schema) and is_about_schema(error)


def lacks_room(error: LobesError) -> bool:
    """Whether a shorter history may cure the error: too many tokens, bytes or files."""
    if not isinstance(error, APIError):
        return isinstance(error, RequestTooLarge)
    files = error.status == 400 and any(sign.search(str(error)) for sign in _FILES.values())
    return is_overflow(error) or error.status == 413 or bool(files and re.search(_TOO_MANY, str(error)))


def next_mode(error: APIError, attempt: Attempt, claude: Claude, tried: set[str]) -> Entry | None:
    """A `mode` entry that may cure the error. It goes in the log, so the conversation remembers it."""
    transcript, modes = attempt.transcript, []
    if is_mismatch(error):
        if claude.on_mismatch == "error":
            return None
        unbound = "different conversation" in str(error) and claude.on_mismatch == "recover"
        if unbound and "drop_block" not in transcript.modes and can_drop_blocks(claude, transcript):
            modes.append("drop_block")
        modes.append("no_thinking")
    elif lost_container(error):
        modes += ["new_container"] if transcript.container or transcript.open_server_calls else []
    elif transcript.preamble.strict and is_about_strict_tools(error):
        # Where the two are too much only together, the schema goes first, for this turn alone.
        modes += [] if refuses_schema(error, attempt) else ["no_strict"]
    elif error.status == 400 and "plain" not in transcript.modes and re.search(_FEATURE, str(error)):
        unasked = transcript.appends or set(attempt.request.betas) - set(claude.betas)
        modes += ["plain"] if unasked else []
    mode = next((mode for mode in modes if mode not in tried), None)
    return Entry("mode", name=mode) if mode else None


def withholding(error: LobesError, log: Sequence[Entry]) -> list[Entry]:
    """`withheld` entries for the parts of tools' results that are most likely at fault; more, if it is called again.

    The caller's own attachments are never left out. If they were the cause, these are withdrawn with their message.
    """
    status, replied, sent = getattr(error, "status", None), last(log, "reply"), _sent_blocks(log, "result")
    too_large = status == 413 or isinstance(error, RequestTooLarge)
    is_worded = status == 400 or (isinstance(error, APIError) and refuses_files(error))
    kinds = [kind for kind, sign in _FILES.items() if too_large or (is_worded and sign.search(str(error)))]
    files = [(index, at) for index, at in sent if log[index].content[at]["type"] in kinds]
    old, new = [it for it in files if it[0] < replied], [it for it in files if it[0] > replied]
    if too_large or (isinstance(error, APIError) and is_overflow(error)):
        sizes = {(index, at): len(encode(log[index].content[at])) for index, at in sent if index > replied}
        large = sorted((it for it in sizes if sizes[it] > _SMALL_BYTES), key=sizes.__getitem__)
        suspects = old or large[len(large) // 2 :]
    else:  # Where the files are too many, those that the model has seen make room. A bad one has only just come.
        suspects = (old or new) if re.search(_TOO_MANY, str(error)) else (new or old)
    mark = f"[Left out, since a request that held this was refused: {error}]"
    return [Entry("withheld", entry=index, block=at, mark=mark) for index, at in suspects]


def without_lost_files(error: APIError, log: Sequence[Entry], attempt: Attempt) -> list[Entry]:
    """`withheld` entries for the files that are gone, or none if the caller's unanswered message needs one of them."""
    if lost_url(error):
        field, named = "url", _urls_at(re.findall(_PATH, str(error)), attempt)
    else:
        field, named = "file_id", set(re.findall(FILE_ID, str(error)))
    held = {(index, at): _link(log[index].content[at], field) for index, at in _sent_blocks(log, "user", "result")}
    lost, replied = [place for place, link in held.items() if link and (link in named or not named)], last(log, "reply")
    asked = [(index, at) for index, at in lost if index > replied and log[index].kind == "user"]
    mark = "[A file was here. It has been deleted, has expired or cannot be fetched.]"
    marks = [Entry("withheld", entry=index, block=at, mark=mark) for index, at in lost if (index, at) not in asked]
    return [] if named and asked else marks


def _link(block: Json, field: str) -> str | None:
    link = (block["source"] if isinstance(block.get("source"), dict) else block).get(field)
    return link if isinstance(link, str) else None


def _urls_at(paths: list[str], attempt: Attempt) -> set[str]:
    body, urls = decode(attempt.request.body), set()
    for path in paths:
        with contextlib.suppress(LookupError, TypeError):
            block = body
            for step in path.split("."):
                block = block[int(step) if step.isdigit() else step]
            urls.add(block["source"]["url"])
    return urls


def _sent_blocks(log: Sequence[Entry], *kinds: str) -> list[tuple[int, int]]:
    """Those that are still sent, by entry and block."""
    compacted, skipped = last(log, "compaction"), withdrawn(log)
    marks = withheld(log, skipped)
    return [
        (index, at)
        for index in range(log[compacted].data["keep"] if compacted >= 0 else 0, len(log))
        if log[index].kind in kinds and index not in skipped
        for at in range(len(log[index].content))
        if at not in marks.get(index, ())
    ]
