"""What the requests and responses of panels hold."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ..panel import decision, figures, votes
from .derive import derived_from
from .models import Body, Page, Session

Title = Annotated[str | None, Field(description="The item's `title`, `subject` or `name`, if it has a short one.")]


class Item(BaseModel):
    """Any JSON object with an id."""

    model_config = ConfigDict(extra="allow", strict=True)
    id: str | int
    category: str | int | None = None
    positions: list[str] | None = None


class NewRuling(Body):
    position: str
    by: str | None = None
    note: str = ""
    if_version: str | None = Field(None, description="The `version` that the person saw. Any other is a 409.")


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


@derived_from(figures.Trust, plus=["trust"], without=["categories"])
class Record(BaseModel):
    """Votes against people's rulings."""


class Trust(Reviewer, Record):
    categories: dict[str, Record]


@derived_from(decision.Review, without=["version", "from_text"])
class Vote(BaseModel):
    name: str = Field(description="The reviewer's.")
    record: Record | None = Field(description="The reviewer's, as of now. Null if it has left the panel.")


@derived_from(votes.Verdict, without=["audit_rate", "draw", "since", "witness"])
class Verdict(BaseModel):
    pass


@derived_from(decision.Ruling)
class Ruling(BaseModel):
    pass


@derived_from(
    decision.Decision, plus=["version", "status", "position", "automatic", "audit", "why"], without=["vetoed"]
)
class Decision(BaseModel):
    """Until an audit is ruled, its `votes` are empty and its `verdict` has no position and no risk."""

    panel: str
    title: Title


@derived_from(decision.Undecided)
class Undecided(BaseModel):
    pass


class ItemRow(BaseModel):
    """What a list shows of a decision."""

    id: str
    title: Title
    category: str
    at: str
    position: str | None
    automatic: bool
    audit: bool
    learnt: str | None = Field(description="Set for a past ruling that `learn` took in.")
    by: str | None = Field(description="Who gave the ruling that stands.")
    split: list[tuple[str | None, int]] = Field(description="Positions and their votes. Empty for an unruled audit.")


@derived_from(
    figures.Tally,
    plus=["automatic_share", "error"],
    without=["weight", "weight_wrong"],
    notes={"error": "The share of automatic decisions that are wrong, as audits measure it."},
)
class Tally(BaseModel):
    pass


class Day(Tally):
    day: str
    error_to_date: float | None = Field(description="`error` over this day and all before it.")


@derived_from(figures.Report, plus=["total"])
class Report(BaseModel):
    days: list[Day]


class Queue(Page[Decision]):
    panel: str
    waiting: int = Field(description="On all pages.")


class Inbox(BaseModel):
    """The first page of `/v1/approvals`, and of each panel's queue."""

    approvals: Page[Session]
    queues: list[Queue]
