"""What requests and responses hold. A response has only its model's fields, most of which come from a value."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from .. import agent, events
from ..core import cost, turns
from ..store import report
from .derive import derived_from
from .problems import without_paths

T = TypeVar("T")

MAX_ATTACHMENTS = 100

Error = Annotated[Annotated[str, AfterValidator(without_paths)] | None, Field(description="Why the turn failed.")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Attachment(Body):
    """One of `data`, `url` and `file_id`. A customer can send only `data`."""

    data: str | None = Field(None, description="The file's bytes, in base64.")
    url: str | None = Field(None, description="For Anthropic to fetch.")
    file_id: str | None = None
    title: str | None = None
    cite: bool = False


class Message(Body):
    prompt: str
    attachments: list[Attachment] = Field([], max_length=MAX_ATTACHMENTS)
    output: dict[str, Any] | None = Field(None, alias="schema", description="A JSON Schema for the answer.")


class Results(Body):
    results: dict[str, Any] = Field({}, description="Ids of waiting external calls, each with its result.")
    errors: dict[str, str] = Field({}, description="Ids of those that failed, each with what the model is told.")
    by: str | None = None


class Fork(Body):
    before_turn: int
    to: str | None = Field(None, description="The new session's id. By default one is made up.")


class Chat(BaseModel):
    session: str | None = Field(description="The session that the chat is in now.")
    messages: list[dict[str, Any]]


class IfUnchanged(Body):
    if_cursor: str | None = Field(
        None, description="The session's `cursor` as it was read. If it has changed, nothing is done: 409."
    )


class Approvals(IfUnchanged):
    approve: list[str] | dict[str, dict[str, Any] | None] = Field(
        [], description="Ids of waiting calls, or for each id the arguments to change."
    )
    results: dict[str, Any] = Field({}, description="Ids of waiting external calls, each with its result.")
    deny: dict[str, str | None] = Field({}, description="Ids of waiting calls, each with a reason for the model.")
    by: str | None = Field(None, description="A person's token gives their own name instead.")
    note: str | None = Field(None, description="Kept with each approval and result. The model is not told.")


class Holder(Body):
    name: str | None = Field(None, description="A person.")
    agent: str | None = Field(None, description="With `scope`, a customer.")
    scope: str | None = None


class NewToken(Holder):
    read_only: bool = False
    budget: float | None = Field(None, description="Dollars that the customer's scope may have spent.")
    expires: int | None = Field(None, description="Seconds from now.")


class Revocation(Holder):
    token: str | None = None


class Token(BaseModel):
    token: str


class Me(BaseModel):
    kind: Literal["backend", "person", "customer"]
    name: str | None
    read_only: bool
    agent: str | None
    scope: str | None


class Page(BaseModel, Generic[T]):
    data: list[T]
    next: str | None = Field(description="Pass it as `cursor` for the next page.")


@derived_from(cost.Usage)
class Usage(BaseModel):
    pass


@derived_from(
    cost.Cost,
    plus=["total", "known"],
    without=["complete"],
    notes={"total": "Null where a price or a count is unknown; `known` is the lower bound."},
)
class Cost(BaseModel):
    pass


@derived_from(events.ToolCall, without=["server"])
class Call(BaseModel):
    type: Literal["tool_call"]
    source: list[str] = Field([], description="For a child's call, the tools that lead to it.")
    external: bool = Field(False, description="It waits for its result, and not for approval.")


@derived_from(events.Citation, without=["source"])
class Citation(BaseModel):
    pass


@derived_from(turns.MadeFile)
class MadeFile(BaseModel):
    pass


class Problem(BaseModel):
    type: str
    message: str


class Failure(BaseModel):
    error: Problem


class Health(BaseModel):
    status: Literal["ok"]


class Agent(BaseModel):
    name: str
    model: str
    memory: bool = Field(description="If so, its sessions need a scope.")


@derived_from(
    agent.Session,
    without=["file", "typed"],
    notes={"pending": "The calls that wait.", "cursor": "Changes with its status. Send it back as `if_cursor`."},
)
class Session(BaseModel):
    status: turns.Status
    error: Error


@derived_from(turns.CallDecision)
class CallDecision(BaseModel):
    pass


@derived_from(turns.CallStep)
class CallStep(BaseModel):
    child: "Turn | None" = Field(None, description="The work of the agent that the call was handed to.")


@derived_from(turns.TextStep)
class TextStep(BaseModel):
    pass


@derived_from(turns.CompactionStep)
class CompactionStep(BaseModel):
    pass


@derived_from(
    turns.Turn,
    plus=["at", "prompt", "attachments", "status", "steps", "answer", "output", "citations", "files", "usage", "cost"],
    without=["entries", "charges", "names", "now", "children"],
)
class Turn(BaseModel):
    error: Error


class Transcript(Session):
    history: list[Turn]


class Reply(BaseModel):
    """Where a turn stands. The bill is the whole turn's, and is null until the turn is done or waits."""

    status: Literal["done", "waiting", "running"]
    session: str
    turn: int
    output: Any = Field(default=None, description="Text, or any JSON value if the turn has an output type.")
    pending: list[Call] = []
    usage: Usage | None = None
    cost: Cost | None = None
    notices: list[str] = []
    citations: list[Citation] = []
    files: list[MadeFile] = []


class Cancelled(BaseModel):
    cancelled: bool = Field(description="False if the turn had ended.")


@derived_from(report.Spend, notes={"key": "A value for each name in `by`."})
class Spend(BaseModel):
    pass


class Costs(Page[Spend]):
    total: Spend = Field(description="Of all pages.")
