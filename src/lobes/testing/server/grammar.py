"""The shape of a request. The API's complaints about it are pydantic's, so these read the same."""

from typing import Annotated, Any, Literal, NotRequired, Required, TypeAlias

from pydantic import ConfigDict, Discriminator, Field, Tag, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from .script import Json, invalid

Name: TypeAlias = Annotated[str, Field(pattern="^[a-zA-Z0-9_-]{1,128}$")]
Id: TypeAlias = Annotated[str, Field(pattern="^[a-zA-Z0-9_-]+$")]
BY_TYPE = Field(discriminator="type")
TEXT_OR_LIST = Discriminator(lambda value: "<text>" if isinstance(value, str) else "<list>")
Plain: TypeAlias = Annotated[str, Tag("<text>")]
LIST = Tag("<list>")


@with_config(ConfigDict(extra="allow", strict=True))
class Marker(TypedDict):
    type: Literal["ephemeral"]
    ttl: NotRequired[Literal["5m", "1h"]]


@with_config(ConfigDict(extra="forbid", strict=True))
class Closed(TypedDict):
    pass


@with_config(ConfigDict(extra="allow", strict=True))
class Open(TypedDict, total=False):
    cache_control: Marker | None


class Cacheable(Closed, total=False):
    cache_control: Marker | None


class Text(Cacheable):
    type: Literal["text"]
    text: str
    citations: NotRequired[list[Json] | None]


class Inline(Closed):
    type: Literal["base64", "text"]
    media_type: str
    data: str


class AtUrl(Closed):
    type: Literal["url"]
    url: str


class InFile(Closed):
    type: Literal["file"]
    file_id: str


class Image(Open):
    type: Literal["image"]


class InBlocks(Closed):
    type: Literal["content"]
    content: Annotated[Plain | Annotated[list[Annotated[Text | Image, BY_TYPE]], LIST], TEXT_OR_LIST]


class Media(Open):
    type: Literal["image", "document"]
    source: Annotated[Inline | AtUrl | InFile | InBlocks, BY_TYPE]
    citations: NotRequired[Json | None]


class SearchResult(Cacheable):
    type: Literal["search_result"]
    source: str
    title: str
    content: Annotated[list[Text], Field(min_length=1)]
    citations: NotRequired[Json | None]


class Upload(Cacheable):
    type: Literal["container_upload"]
    file_id: str


class ServerCall(Open):
    type: Literal["server_tool_use", "mcp_tool_use"]
    id: Id
    name: str
    input: Json


class Thinking(Closed):
    type: Literal["thinking"]
    thinking: str
    signature: str


class RedactedThinking(Closed):
    type: Literal["redacted_thinking"]
    data: str


class ToolUse(Cacheable):
    type: Literal["tool_use"]
    id: Id
    name: Annotated[str, Field(min_length=1, max_length=200)]
    input: Json
    caller: NotRequired[Json | None]
    toolset_name: NotRequired[str | None]


class FoundTool(Cacheable):
    type: Literal["tool_reference"]
    tool_name: Name


class BrowserState(Open):
    type: Literal["browser_state"]


Returned: TypeAlias = Text | Media | SearchResult | FoundTool | BrowserState


class ToolResult(Cacheable, total=False):
    type: Required[Literal["tool_result"]]
    tool_use_id: Required[Id]
    content: Annotated[Plain | Annotated[list[Annotated[Returned, BY_TYPE]], LIST], TEXT_OR_LIST]
    is_error: bool
    status: Literal["running", "completed", "failed"]
    toolset_name: str | None


class CustomTool(Cacheable, total=False):
    name: Required[Name]
    input_schema: Required[Json]
    type: Literal["custom"] | None
    description: str
    strict: bool
    defer_loading: bool
    eager_input_streaming: bool | None
    allowed_callers: list[str]
    input_examples: list[Json]


class ServerTool(Open):
    type: str
    name: NotRequired[str]


def _tool_kind(tool: Any) -> str:
    return "server" if isinstance(tool, dict) and tool.get("type") not in (None, "custom") else "custom"


Tool: TypeAlias = Annotated[
    Annotated[CustomTool, Tag("custom")] | Annotated[ServerTool, Tag("server")], Discriminator(_tool_kind)
]


class ToolReference(Open):
    type: Literal["tool_reference", "mcp_tool_reference", "mcp_toolset_reference"]
    name: NotRequired[str]


class ToolDefinition(Closed):
    type: Literal["tool_definition"]
    definition: Tool


class ToolChange(Cacheable):
    type: Literal["tool_addition", "tool_removal"]
    tool: Annotated[ToolReference | ToolDefinition, BY_TYPE]


class Compaction(Cacheable, total=False):
    type: Required[Literal["compaction"]]
    content: str | None
    encrypted_content: str | None
    signature: str | None
    tool_changes: list[ToolChange] | None


class Other(Open):
    type: Literal[
        "advisor_tool_result",
        "bash_code_execution_tool_result",
        "code_execution_tool_result",
        "fallback",
        "mcp_tool_listing",
        "mcp_tool_result",
        "text_editor_code_execution_tool_result",
        "tool_search_tool_result",
        "web_fetch_tool_result",
        "web_search_tool_result",
    ]


Content: TypeAlias = Text | Media | SearchResult | Upload | Thinking | RedactedThinking
Block: TypeAlias = Content | ToolUse | ToolResult | ServerCall | ToolChange | Compaction | Other


class Message(Closed, total=False):
    role: Required[Literal["user", "assistant", "system"]]
    content: Annotated[Plain | Annotated[list[Annotated[Block, BY_TYPE]], LIST], TEXT_OR_LIST]
    clear_at: Literal["next_user_message", "never"] | None
    output_config: Json | None


class Binding(Closed, total=False):
    prefix_mismatch_behavior: Literal["error", "drop_block"] | None


class ThinkingOn(Closed, total=False):
    display: Literal["summarized", "omitted", "updates", "titles"] | None
    block_binding: Binding | None


class Adaptive(ThinkingOn):
    type: Literal["adaptive"]


class Budgeted(ThinkingOn):
    type: Literal["enabled"]
    budget_tokens: Annotated[int, Field(ge=1024)]


class ThinkingOff(Closed):
    type: Literal["disabled", "between_tools"]


class Format(Closed):
    type: Literal["json_schema"]
    schema: Json


class OutputConfig(Closed, total=False):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None
    format: Format | None
    task_budget: Json | None


class ToolChoice(Closed, total=False):
    type: Required[Literal["auto", "any", "tool", "none"]]
    name: str
    disable_parallel_tool_use: bool


class Summarize(Closed):
    type: Literal["summarize"]
    instructions: NotRequired[str | None]


class Skill(Closed):
    type: Literal["anthropic", "custom"]
    skill_id: str
    version: NotRequired[str]


class Container(Closed, total=False):
    id: str | None
    skills: list[Skill] | None


class Counted(Cacheable, total=False):
    model: Required[str]
    messages: Required[Annotated[list[Message], Field(min_length=1, max_length=100_000)]]
    system: Annotated[Plain | Annotated[list[Text], LIST], TEXT_OR_LIST]
    tools: list[Tool]
    tool_choice: ToolChoice
    thinking: Annotated[Adaptive | Budgeted | ThinkingOff, BY_TYPE]
    output_config: OutputConfig
    output_format: Format | None
    compaction: Summarize | None
    context_management: Json | None
    mcp_servers: list[Json]
    speed: Literal["standard", "fast"] | None


class Created(Counted, total=False):
    max_tokens: Required[Annotated[int, Field(ge=0)]]
    stream: bool
    stop_sequences: list[str]
    temperature: Annotated[float, Field(ge=0, le=1)]
    top_p: float
    top_k: int
    metadata: Json
    service_tier: Literal["auto", "standard_only"]
    inference_geo: str | None
    billing_policy: Any
    container: Annotated[Plain | Annotated[Container | None, LIST], TEXT_OR_LIST]
    diagnostics: Any
    fallback_credit_token: Any
    fallbacks: Any
    resumption: Any
    server_timeout_minutes: Any
    thread: Any


class Row(Closed):
    custom_id: Annotated[str, Field(pattern="^[a-zA-Z0-9_-]{1,64}$")]
    params: Json


class Rows(Closed):
    requests: Annotated[list[Row], Field(min_length=1, max_length=100_000)]


MESSAGE, TOKEN_COUNT, BATCH = TypeAdapter(Created), TypeAdapter(Counted), TypeAdapter(Rows)


def check_shape(grammar: TypeAdapter[Any], body: Json) -> None:
    try:
        grammar.validate_python(body)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        path = ".".join(str(step) for step in first["loc"] if step not in ("<text>", "<list>"))
        raise invalid(f"{path}: {first['msg']}") from None
