"""The API's rules on `messages`: content, the order of roles, and the pairing of calls with results."""

from ...core.models import Model
from .calls import Turn, check_calls
from .citations import check_citations
from .media import check_media
from .prompt import THINKING
from .rules import NEW_VERSION
from .script import SERVER_CALLS, Json, Request, blocks_of, invalid
from .tool_rules import all_tools

ONLY_IN = {
    "tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "compaction": "assistant",
    "tool_result": "user",
    "container_upload": "user",
    "tool_addition": "system",
    "tool_removal": "system",
}


def check_conversation(request: Request, model: Model) -> list[Json]:
    """Returns its images, documents, search results and uploads."""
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
    sources = [block for _, block in media]
    if sources:
        check_media([each for each in media if each[1]["type"] in ("image", "document")], model)
        check_citations(sources, request)
    _check_system_turns(turns, model)
    check_calls(turns, request, lenient)
    if turns[-1].role == "assistant" and not request.get("compaction"):
        _check_prefill(turns[-1].blocks, request, model)
    return sources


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
    elif kind in ("search_result", "container_upload"):
        if kind == "container_upload" and "max_tokens" not in request:
            raise invalid(f"{path}: `container_upload` blocks are not supported for token counting")
        for inner in block.get("content", ()):
            _check_text(inner, path)
        media.append((path, block))
    elif kind == "tool_reference" and all(tool.get("name") != block["tool_name"] for tool in all_tools(request)):
        raise invalid(f"Tool reference '{block['tool_name']}' not found in available tools")
    elif kind == "compaction" and block.get("signature") and path != "messages.0.content.0":
        raise invalid(f"{path}: a signed `compaction` block must come first, in place of the messages it summarizes")
    elif kind == "tool_result":
        if block.get("is_error") and not block.get("content"):
            raise invalid(f"{path}.tool_result: content cannot be empty if `is_error` is true")
        if "status" in block and "is_error" in block:
            raise invalid(f"{path}.tool_result: `status` and `is_error` cannot both be set")
        if block.get("status") == "running" and not _waits(request):
            raise invalid(f"{path}.tool_result: status `running` needs the `wait_20261101` tool")
        content = block["content"] if isinstance(block.get("content"), list) else []
        if (kinds := {inner["type"] for inner in content}) - {"text"}:
            if block.get("is_error"):
                raise invalid(f"{path}.tool_result: all content must be type `text` if `is_error` is true")
            if "search_result" in kinds and len(kinds) > 1:
                raise invalid(f"{path}.tool_result: if any block is a `search_result`, all must be")
        for k, inner in enumerate(content):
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


def _check_prefill(blocks: list[Json], request: Request, model: Model) -> None:
    paused = any(block["type"] in SERVER_CALLS for block in blocks)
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
