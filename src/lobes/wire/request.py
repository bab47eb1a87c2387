"""Building a request: a pure function of the transcript, the settings and what is asked."""

from dataclasses import dataclass

from .._util.jsonio import Json, encode
from ..errors import ConfigError
from .caching.marks import NO_MARKS, Marks, Reuse
from .caching.policy import LONG, SHORT
from .claude import Claude
from .transcript import Transcript
from .transport import Request

BINDING_BETA = "thinking-binding-controls-2026-08-01"
MAX_UNSTREAMED_TOKENS = 21_333
"""A longer reply may take over ten minutes, which an idle connection does not survive."""
MAX_REQUEST_BYTES = 128 * 2**20

_MARKS = {SHORT: b',"cache_control":{"type":"ephemeral"}}', LONG: b',"cache_control":{"type":"ephemeral","ttl":"1h"}}'}
_USER_OPENER = len(b'{"role":"user","content":[')


class RequestTooLarge(ConfigError):
    """It was not sent, since the API would answer 413."""


@dataclass(slots=True)
class RequestOptions:
    """What one call wants of a request, beyond the log."""

    max_tokens: int | None = None
    schema: Json | None = None
    """For the API to enforce."""
    reuse: Reuse | None = None
    """Without it nothing is marked for the cache."""
    body: Json | None = None
    betas: tuple[str, ...] = ()


def build_request(
    claude: Claude,
    transcript: Transcript,
    options: RequestOptions,
    stream: bool | None = False,
    platform: str = "anthropic",
    marks: Marks = NO_MARKS,
) -> Request:
    """With `stream=None` it streams only if the reply may be long in coming."""
    model, preamble = transcript.model, transcript.preamble
    # The call's cap was checked against the first model of the chain; a fallback may have a lower limit.
    max_tokens = claude.cap(options.max_tokens and min(options.max_tokens, model.max_output or options.max_tokens))
    if stream is None:
        stream = max_tokens > MAX_UNSTREAMED_TOKENS or preamble.has_server_tools or "mcp_servers" in claude.extra_body
    head: Json = {"model": model.id, "max_tokens": max_tokens}
    betas = [*claude.betas, *transcript.betas, *options.betas]
    if thinking := _thinking(claude, transcript):
        head["thinking"] = thinking
        if "block_binding" in thinking:
            betas.append(BINDING_BETA)
    if claude.extra_body:
        head |= claude.extra_body
    if preamble.runs_code:
        # A request with its own body asks for a summary, which needs no files and must not fail for their loss.
        needed = options.body is None or bool(transcript.open_server_calls)
        head.pop("container", None)
        if container := _container(claude, transcript, needed):
            head["container"] = container
    elif claude.skills or transcript.needs_container:
        what = "skills run in" if claude.skills else "a Document with container=True is read only by"
        tool = '{"type": "code_execution_20260120", "name": "code_execution"}'
        raise ConfigError(f"{what} code execution: give an Agent the tool {tool}")
    if claude.effort or options.schema:
        effort = {"effort": claude.effort} if claude.effort else {}
        format = {"format": {"type": "json_schema", "schema": options.schema}} if options.schema else {}
        head["output_config"] = head.get("output_config", {}) | effort | format
    if options.body:
        head = {name: value for name, value in (head | options.body).items() if value is not None}
    if stream:
        head["stream"] = True
    if platform == "bedrock" and model.bedrock_version:
        head["anthropic_version"] = model.bedrock_version

    tools, system, messages = preamble.tools, preamble.system, transcript.closed + transcript.open
    if marks is not NO_MARKS:
        tools, system = _mark(marks, transcript, messages)
    parts = [encode(head)[:-1]]
    for opener, items in ((b'"tools":[', tools), (b'"system":[', system), (b'"messages":[', messages)):
        if items:
            parts += (opener + items[0], *items[1:])
            parts[-1] += b"]"
    parts[-1] += b"}"
    body = b",".join(parts)  # One join, so that a long history is copied once.
    if len(body) > MAX_REQUEST_BYTES:
        raise RequestTooLarge(
            f"the request is {len(body) >> 20} MiB, over the API's limit of {MAX_REQUEST_BYTES >> 20} MiB"
        )
    lifetime = 0 if marks is NO_MARKS else marks.longest
    return Request(model, body, tuple(dict.fromkeys(betas)), max_tokens, stream, lifetime, transcript.current)


def _mark(marks: Marks, transcript: Transcript, messages: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """Put the marks in `messages`, and return the tools and the system prompt with theirs."""
    preamble, last = transcript.preamble, len(transcript.closed)
    tools, system = preamble.tools, preamble.system
    if marks.tools:
        at = preamble.markable
        tools = [*tools[:at], tools[at][:-1] + _MARKS[marks.tools], *tools[at + 1 :]]
    if marks.system:
        system = [system[0][:-1] + _MARKS[marks.system]]
    end = len(messages) - 1 if len(messages) > last else -1  # A paused turn ends on the model's own message.
    for index, lifetime in ((transcript.previous_end, marks.previous), (end, marks.end)):
        if lifetime and index >= 0:
            messages[index] = messages[index][:-3] + _MARKS[lifetime] + b"]}"
    for block, lifetime in reversed(marks.blocks):
        end = _USER_OPENER + sum(map(len, transcript.attachments[: block + 1])) + block
        messages[last] = b"".join((messages[last][: end - 1], _MARKS[lifetime], messages[last][end:]))
    return tools, system


def can_drop_blocks(claude: Claude, transcript: Transcript) -> bool:
    """Whether the API can be asked to drop mismatched thinking itself."""
    model = transcript.model
    if claude.thinking not in (None, "adaptive") or (model.known and model.prefix_check == "none"):
        return False
    return claude.on_mismatch == "drop" or transcript.may_use(BINDING_BETA)


def _thinking(claude: Claude, transcript: Transcript) -> Json | None:
    if (claude.on_mismatch == "drop" or "drop_block" in transcript.modes) and can_drop_blocks(claude, transcript):
        return {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    if claude.thinking is None or (claude.model.known and not claude.model.thinking):
        return None
    if isinstance(claude.thinking, int):
        return {"type": "enabled", "budget_tokens": claude.thinking}
    return {"type": claude.thinking}


def _container(claude: Claude, transcript: Transcript, needs_files: bool) -> Json | str | None:
    """The conversation's container, or else the caller's, with the skills. The API refuses `{id}` alone."""
    given = claude.extra_body.get("container")
    fields = dict(given) if isinstance(given, dict) else {"id": given}
    callers = fields.pop("id", None)
    id = transcript.container or (None if "new_container" in transcript.modes else callers)
    if claude.skills:
        fields["skills"] = [*(fields.get("skills") or ()), *claude.skills]
    if not needs_files or not id:
        return fields or None
    return {"id": id, **fields} if fields else id
