"""What requests and responses hold. A response has only the fields that are named here."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from .problems import without_paths

T = TypeVar("T")

Dollars = Annotated[str, Field(description="An exact decimal.")]
Status = Literal["queued", "running", "interrupted", "waiting", "done", "failed", "stopped", "cancelled"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Message(Body):
    prompt: str


class Approvals(Body):
    approve: list[str] = Field([], description="Ids of waiting calls.")
    deny: dict[str, str | None] = Field({}, description="Ids of waiting calls, each with a reason for the model.")
    by: str | None = None


class Item(BaseModel):
    """Any JSON object with an id."""

    model_config = ConfigDict(extra="allow", strict=True)
    id: str | int
    category: str | None = None
    positions: list[str] | None = None


class NewRuling(Body):
    position: str
    by: str | None = None
    note: str = ""
    if_version: str | None = Field(None, description="The `version` that the person saw. Any other is a 409.")


class Page(BaseModel, Generic[T]):
    data: list[T]
    next: str | None = Field(description="Pass it as `cursor` for the next page.")


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_5m_tokens: int
    cache_write_1h_tokens: int
    web_searches: int
    requests: int


class Cost(BaseModel):
    total: Dollars | None = Field(description="Null where a price or a count is unknown; `known` is the lower bound.")
    known: Dollars
    input: Dollars
    output: Dollars
    cache_read: Dollars
    cache_write: Dollars
    tools: Dollars


class Billed(BaseModel):
    usage: Usage
    cost: Cost


class Call(BaseModel):
    type: Literal["tool_call"]
    id: str
    name: str
    args: dict[str, Any]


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


class Session(Billed):
    agent: str
    scope: str | None
    id: str
    status: Status
    title: str
    turns: int
    model: str
    pending: list[Call] = Field(description="The calls that wait for a decision.")
    error: Annotated[str, AfterValidator(without_paths)] | None = Field(description="Why the last turn failed.")
    created: str
    updated: str


class CallDecision(BaseModel):
    approved: bool
    by: str | None
    reason: str | None


class CallStep(Call):
    status: Literal["requested", "server", "waiting", "approved", "denied", "started", "done", "error", "unknown"]
    decision: CallDecision | None
    result: str | None


class TextStep(BaseModel):
    type: Literal["text"]
    text: str


class CompactionStep(BaseModel):
    type: Literal["compaction"]


class Turn(Billed):
    number: int
    at: str | None
    prompt: str
    attachments: list[str]
    steps: list[Annotated[TextStep | CallStep | CompactionStep, Field(discriminator="type")]]
    answer: str | None


class Transcript(Session):
    history: list[Turn]


class Reply(BaseModel):
    """Where a turn stands. The bill is the whole turn's, and is null until the turn is done or waits."""

    status: Literal["done", "waiting", "running"]
    session: str
    turn: int
    output: str | None = None
    pending: list[Call] = []
    usage: Usage | None = None
    cost: Cost | None = None
    notices: list[str] = []


class Cancelled(BaseModel):
    cancelled: bool = Field(description="False if the turn had ended.")


class Reviewer(BaseModel):
    id: str
    name: str
    avatar: str | None


class Panel(BaseModel):
    name: str
    positions: list[str]
    strategy: str
    max_error: float | None
    reviewers: list[Reviewer]


class Record(BaseModel):
    """Votes against people's rulings."""

    trust: float
    agreed: int
    ruled: int


class Trust(Reviewer, Record):
    categories: dict[str, Record]


class Vote(Billed):
    reviewer: str
    position: str | None
    confidence: float | None
    reasoning: str
    escalate: bool
    abstained: str | None
    model: str | None
    record: Record | None = Field(description="The reviewer's, as of now. Null if it has left the panel.")


class Verdict(BaseModel):
    position: str | None
    why: str
    risk: float | None


class Ruling(BaseModel):
    position: str
    by: str | None
    note: str
    at: str


class Decision(Billed):
    panel: str
    id: str
    number: int
    version: str
    at: str
    status: Literal["resolved", "escalated"]
    position: str | None
    automatic: bool
    audit: bool
    why: str
    item: dict[str, Any]
    category: str
    positions: list[str]
    votes: list[Vote]
    verdict: Verdict
    rulings: list[Ruling]


class Tally(BaseModel):
    decided: int
    automatic: int
    waiting: int
    overturned: int
    audited: int
    audited_wrong: int
    automatic_share: float | None
    error: float | None = Field(description="The share of automatic decisions that are wrong, as audits measure it.")


class Day(Tally):
    day: str
    error_to_date: float | None = Field(description="`error` over this day and all before it.")


class Report(BaseModel):
    max_error: float | None
    total: Tally
    days: list[Day]


class Queue(Page[Decision]):
    panel: str
    waiting: int = Field(description="On all pages.")


class Inbox(BaseModel):
    """The first page of `/v1/approvals`, and of each panel's queue."""

    approvals: Page[Session]
    queues: list[Queue]


class Spend(Billed):
    key: dict[str, str | None] = Field(description="A value for each name in `by`.")
    cache_saved: Dollars
    batch_saved: Dollars


class Costs(Page[Spend]):
    total: Spend = Field(description="Of all pages.")
