"""The API's rules on `messages`: content, the order of roles, and the pairing of calls with results."""

from dataclasses import dataclass

from ...core.models import Model
from .media import check_media
from .prompt import THINKING
from .rules import NEW_VERSION
from .script import Json, Request, blocks_of, invalid

ONLY_IN = {
    "tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "compaction": "assistant",
    "tool_result": "user",
    "tool_addition": "system",
    "tool_removal": "system",
}


@dataclass
class Turn:
    """Neighbouring messages of one role, which the API reads as one."""

    role: str
    blocks: list[Json]


def check_conversation(request: Request, model: Model) -> None:
    if not isinstance(system := request.get("system", ""), str):
        for block in system:
            _check_text(block, "system")
    # Under the older version, the API has been seen to take blank text beside a call, and an id used in two turns.
    lenient = request.version != NEW_VERSION
    turns: list[Turn] = []
    media: list[tuple[str, Json]] = []
    for i, message in enumerate(request["messages"]):
        role, blocks = message["role"], blocks_of(message.get("content") or [])
        if not (blocks or message.get("output_config") or (role == "assistant" and i == len(request["messages"]) - 1)):
            raise invalid(
                f"messages.{i}: all messages must have non-empty content "
                "except for the optional final assistant message"
            )
        if role != "system" and (extra := message.keys() - {"role", "content"}):
            raise invalid(f"messages.{i}.{extra.pop()}: Extra inputs are not permitted")
        # The API's own replies have blank blocks between cited sentences.
        spares_blanks = role == "assistant" and len(blocks) > 1 and (lenient or any(map(_has_words, blocks)))
        for j, block in enumerate(blocks):
            if not (spares_blanks and block.get("text", "").isspace()):
                _check_block(block, role, f"messages.{i}.content.{j}", request, media)
        if turns and turns[-1].role == role:
            turns[-1].blocks += blocks
        else:
            turns.append(Turn(role, list(blocks)))
    check_media(media, model)
    if request.schema and any((block.get("citations") or {}).get("enabled") for _, block in media):
        raise invalid("Citations cannot be enabled together with `output_config.format`.")
    _check_system_turns(turns, model)
    _check_calls(turns, lenient)
    if turns[-1].role == "assistant" and not request.get("compaction"):
        _check_prefill(turns[-1].blocks, request, model)


def _has_words(block: Json) -> bool:
    return block["type"] == "text" and not block["text"].isspace()


def _check_text(block: Json, place: str) -> None:
    if not block["text"]:
        raise invalid(f"{place}: text content blocks must be non-empty")
    if block["text"].isspace():
        raise invalid(f"{place}: text content blocks must contain non-whitespace text")


def _check_block(block: Json, role: str, path: str, request: Request, media: list[tuple[str, Json]]) -> None:
    kind = block["type"]
    if ONLY_IN.get(kind, role) != role or (role == "system" and kind != "text" and kind not in ONLY_IN):
        raise invalid(f"{path}: `{kind}` blocks are not permitted in `{role}` messages")
    if kind == "text":
        _check_text(block, "messages")
        if role == "user" and block.get("citations") and request.version == NEW_VERSION:
            raise invalid(f"{path}: `citations` are not permitted on user text")
    elif kind in ("image", "document"):
        if role == "assistant" and (kind == "image" or request.version == NEW_VERSION):
            raise invalid(f"{path}: `{kind}` blocks are not permitted in `assistant` messages")
        media.append((path, block))
    elif kind == "compaction" and block.get("signature") and path != "messages.0.content.0":
        raise invalid(f"{path}: a signed `compaction` block must come first, in place of the messages it summarizes")
    elif kind == "tool_result":
        if block.get("is_error") and not block.get("content"):
            raise invalid(f"{path}.tool_result: content cannot be empty if `is_error` is true")
        if "status" in block and "is_error" in block:
            raise invalid(f"{path}.tool_result: `status` and `is_error` cannot both be set")
        if block.get("status") == "running" and not _waits(request):
            raise invalid(f"{path}.tool_result: status `running` needs the `wait_20261101` tool")
        for k, inner in enumerate(block["content"] if isinstance(block.get("content"), list) else ()):
            _check_block(inner, role, f"{path}.tool_result.content.{k}", request, media)


def _waits(request: Request) -> bool:
    return any(tool.get("type") == "wait_20261101" for tool in request.get("tools", ()))


def _check_system_turns(turns: list[Turn], model: Model) -> None:
    for i, turn in enumerate(turns):
        if turn.role != "system":
            continue
        if model.known and model.system_role == "no":
            raise invalid(f"messages.{i}: role 'system' is not supported on this model")
        if not turn.blocks:
            continue
        before = turns[i - 1] if i else Turn("", [])
        if before.role != "user" and [block["type"] for block in before.blocks] != ["compaction"]:
            raise invalid(f"messages.{i}: role 'system' must follow a 'user' message")
        if before.role == "user" and i + 1 < len(turns) and turns[i + 1].role != "assistant":
            raise invalid(f"messages.{i}: role 'system' must precede an 'assistant' message or end the array")


def _check_calls(turns: list[Turn], ids_may_recur: bool) -> None:
    seen: set[str] = set()
    running: set[str] = set()
    waiting: dict[str, None] = {}
    server_call_open = False
    for i, turn in enumerate([*turns, Turn("end", [])]):
        leading = True
        for j, block in enumerate(turn.blocks):
            leading &= block["type"] == "tool_result"
            if block["type"] != "tool_result":
                continue
            id = block["tool_use_id"]
            if id not in waiting and id not in running:
                raise invalid(
                    f"messages.{i}.content.{j}: unexpected `tool_use_id` found in `tool_result` blocks: {id}. Each "
                    "`tool_result` block must have a corresponding `tool_use` block in the previous message."
                )
            if leading:
                waiting.pop(id, None)
            (running.add if block.get("status") == "running" else running.discard)(id)
        if waiting:
            raise invalid(
                f"messages.{i - 1}: `tool_use` ids were found without `tool_result` blocks immediately after: "
                f"{', '.join(waiting)}. Each `tool_use` block must have a corresponding `tool_result` block in the "
                "next message."
            )
        if server_call_open and not leading:
            raise invalid(f"messages.{i - 1}: a `server_tool_use` block was found without a corresponding result block")
        server_call_open = _has_open_server_call(turn.blocks)
        for j, block in enumerate(turn.blocks):
            if block["type"] == "tool_use":
                if block["id"] in (waiting if ids_may_recur else seen):
                    raise invalid(f"messages.{i}.content.{j}: `tool_use` ids must be unique")
                seen.add(block["id"])
                waiting[block["id"]] = None


def _has_open_server_call(blocks: list[Json]) -> bool:
    calls = {block.get("id") for block in blocks if block["type"] == "server_tool_use"}
    return bool(calls and calls - {block.get("tool_use_id") for block in blocks})


def _check_prefill(blocks: list[Json], request: Request, model: Model) -> None:
    paused = any(block["type"] in ("server_tool_use", "mcp_tool_use") for block in blocks)
    if not blocks or paused or request.get("resumption") or blocks[-1]["type"] == "compaction":
        return
    if model.known and not model.prefill:
        raise invalid(
            "This model does not support assistant message prefill. The conversation must end with a user message."
        )
    if request.schema:
        raise invalid("Prefilling the assistant message is not supported together with `output_config.format`.")
    if blocks[-1]["type"] in THINKING:
        raise invalid("messages: The final block in an assistant message cannot be `thinking`.")
    if blocks[-1].get("text", "")[-1:].isspace():
        raise invalid("messages: final assistant content cannot end with trailing whitespace")
