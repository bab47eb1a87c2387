"""What a panel answers with, and what it keeps."""

from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, Self

from .._util.jsonio import Json
from ..core.citations import stored_citation
from ..core.cost import NO_COST, NO_USAGE, Cost, Usage
from ..events import Citation
from .items import packed, unpacked
from .votes import Verdict, Vote


def _bill(data: Json) -> dict[str, Any]:
    return {"usage": Usage(**data["usage"]), "cost": Cost.from_json(data["cost"])}


def _verdict_json(verdict: Verdict) -> Json:
    return {it.name: getattr(verdict, it.name) for it in fields(Verdict)}


@dataclass(frozen=True, slots=True)
class Review:
    """What one reviewer did with one item. An abstention has no position."""

    reviewer: str
    version: str
    position: str | None = None
    confidence: float | None = None
    reasoning: str = ""
    escalate: bool = False
    abstained: Literal["declined", "failed", "refused", "truncated", "invalid", "timeout", "not_asked"] | None = None
    """Why there is no vote; `reasoning` then has the details."""
    from_text: bool = False
    """The model stated its position without the `respond` tool, so the confidence is the reviewer's default."""
    model: str | None = None
    usage: Usage = NO_USAGE
    cost: Cost = NO_COST
    later: bool = False
    """Cast in `learn` by a reviewer that changed or joined after the ruling, so the verdict does not rest on it."""
    citations: tuple[Citation, ...] = field(default=(), hash=False)

    @property
    def vote(self) -> Vote | None:
        if self.position is None or self.confidence is None:
            return None
        return Vote(self.position, self.confidence, self.reasoning, self.escalate, self.citations)

    def to_json(self) -> Json:
        plain = {name: getattr(self, name) for name in self.__slots__}
        cited = [it.to_json() for it in self.citations]
        return plain | {"usage": self.usage.to_json(), "cost": self.cost.to_json(), "citations": cited}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        typed: Json = _bill(data) | {"citations": tuple(map(stored_citation, data.get("citations", ())))}
        return cls(**data | typed)


@dataclass(frozen=True, slots=True)
class Ruling:
    position: str
    by: str | None
    note: str
    at: datetime

    def to_json(self) -> Json:
        return asdict(self) | {"at": self.at.isoformat()}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return cls(data["position"], data["by"], data["note"], datetime.fromisoformat(data["at"]))


@dataclass(frozen=True, slots=True)
class Decision:
    id: str
    item: Json = field(repr=False)
    category: str
    positions: tuple[str, ...]
    vetoed: bool
    """A reviewer asked for a person, or failed when it might have."""
    votes: tuple[Review, ...]
    """One for each reviewer that takes such items, with those that abstained or were not asked; then any `later`."""
    verdict: Verdict
    """What the strategy made of the votes. No ruling changes it."""
    usage: Usage
    cost: Cost
    at: datetime
    number: int = 0
    """Rises with each decision, and is 0 for one that was not recorded. `queue(after=)` takes it."""
    rulings: tuple[Ruling, ...] = ()
    """Oldest first. The last one stands."""
    learnt: Literal["history", "fair_sample"] | None = None
    """Set for a past ruling that `learn` took in. Only a fair sample counts towards the proof of `max_error`."""

    @property
    def position(self) -> str | None:
        if self.rulings:
            return self.rulings[-1].position
        return self.verdict.position if self.verdict.automatic else None

    @property
    def status(self) -> Literal["resolved", "escalated"]:
        return "escalated" if self.position is None else "resolved"

    @property
    def automatic(self) -> bool:
        """Whether the position stands on the panel's word alone."""
        return self.verdict.automatic and not self.rulings

    @property
    def audit(self) -> bool:
        """Whether the panel could have decided, and drew this item for a person to check."""
        return self.verdict.audit

    @property
    def version(self) -> str:
        """Different after each ruling, and for a new item with an erased one's id. `resolve(if_version=)` takes it."""
        return f"{self.number}.{len(self.rulings)}"

    def ruling_on(self, version: str) -> Ruling | None:
        """The one that ended that version."""
        return next((ruling for at, ruling in enumerate(self.rulings) if version == f"{self.number}.{at}"), None)

    @property
    def why(self) -> str:
        if self.rulings:
            ruling = self.rulings[-1]
            return f"{ruling.by or 'a person'} ruled {ruling.position!r}" + (f": {ruling.note}" if ruling.note else "")
        return f"drawn at random for an audit: {self.verdict.why}" if self.audit else self.verdict.why

    def to_json(self) -> Json:
        derived = {name: getattr(self, name) for name in ("id", "status", "position", "automatic", "audit", "why")}
        return derived | {"version": self.version, "item": packed(self.item)} | self.trail()

    def trail(self) -> Json:
        """All that is stored beside the item."""
        return {
            "id": self.id,
            "category": self.category,
            "positions": list(self.positions),
            "vetoed": self.vetoed,
            "votes": [review.to_json() for review in self.votes],
            "verdict": _verdict_json(self.verdict),
            "rulings": [ruling.to_json() for ruling in self.rulings],
            "usage": self.usage.to_json(),
            "cost": self.cost.to_json(),
            "at": self.at.isoformat(),
            "number": self.number,
            "learnt": self.learnt,
        }

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return cls(
            data["id"],
            unpacked(data["item"]),
            data["category"],
            tuple(data["positions"]),
            data["vetoed"],
            tuple(map(Review.from_json, data["votes"])),
            Verdict(**data["verdict"]),
            at=datetime.fromisoformat(data["at"]),
            number=data["number"],
            rulings=tuple(map(Ruling.from_json, data["rulings"])),
            learnt=data.get("learnt"),
            **_bill(data),
        )


@dataclass(frozen=True, slots=True)
class Undecided:
    """An item that is stored and has no decision: it was submitted, is under review, or was stopped by a fault."""

    id: str
    item: Json = field(repr=False)
    voted: tuple[str, ...]
    """The reviewers that need not be asked again."""
    cost: Cost

    def to_json(self) -> Json:
        return {"id": self.id, "item": packed(self.item), "voted": list(self.voted), "cost": self.cost.to_json()}


@dataclass(slots=True)
class Progress:
    """An item's reviews so far, and all that was spent on it, on reviews that were cut short too."""

    reviews: dict[str, Review] = field(default_factory=dict)
    usage: Usage = NO_USAGE
    cost: Cost = NO_COST
    logs: dict[str, tuple[str, dict[str, list[Json]]]] = field(default_factory=dict)
    """By reviewer: its version, and its conversations in which a writing tool has started."""
    verdict: Verdict | None = None
    """One that was reached early, and waits for the votes of an audit or a witness."""
    escalated: bool = False
    """`on_escalate` has been told of this item before."""
    past_ruling: tuple[str, Literal["history", "fair_sample"]] | None = None
    """The position that `learn` was given for the item, and how."""

    def to_json(self) -> Json:
        votes = [review.to_json() for review in self.reviews.values()]
        logs = {reviewer: kept for reviewer, kept in self.logs.items() if kept[1]}
        rare = {
            "logs": logs,
            "verdict": self.verdict and _verdict_json(self.verdict),
            "escalated": self.escalated,
            "past_ruling": self.past_ruling,
        }
        bill = {"usage": self.usage.to_json(), "cost": self.cost.to_json()}
        return {"votes": votes} | bill | {name: value for name, value in rare.items() if value}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return cls(
            {vote["reviewer"]: Review.from_json(vote) for vote in data["votes"]},
            logs={reviewer: (version, logs) for reviewer, (version, logs) in data.get("logs", {}).items()},
            verdict=Verdict(**data["verdict"]) if "verdict" in data else None,
            escalated=data.get("escalated", False),
            past_ruling=tuple(data["past_ruling"]) if "past_ruling" in data else None,
            **_bill(data),
        )
