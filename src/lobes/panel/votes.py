"""What a strategy is given, and what it answers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Protocol

from .._util.jsonio import clean
from ..errors import ConfigError
from ..events import Citation

MAX_REVIEWERS = 500
RULED_KEPT = 2000
RECENT_KEPT = 300


def check_share(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ConfigError(f"{name} must be a number from 0 to 1, not {value!r}")


@dataclass(frozen=True, slots=True)
class Vote:
    """A reviewer's position. With `escalate`, the item goes to a person whatever the others say."""

    position: str
    confidence: float = 1.0
    reasoning: str = ""
    escalate: bool = False
    citations: Sequence[Citation] = field(default=(), hash=False)
    """The passages that it rests on."""

    def __post_init__(self) -> None:
        if not isinstance(self.position, str) or not isinstance(self.reasoning, str):
            raise ConfigError("a vote's position and reasoning must be text")
        check_share("a vote's confidence", self.confidence)
        cited = self.citations
        if cited != () and not (isinstance(cited, list | tuple) and all(isinstance(it, Citation) for it in cited)):
            raise ConfigError("a vote's citations must be a list of Citation objects, such as a result's")


def distinct(citations: Iterable[Citation]) -> tuple[Citation, ...]:
    """Each once, and without a span, since the text that it was in is not kept."""
    sources = dict.fromkeys((it.quote, it.title, it.url, tuple(it.pages)) for it in citations)
    return tuple(Citation(clean(quote), clean(title), clean(url), pages) for quote, title, url, pages in sources)


@dataclass(slots=True, eq=False)
class Ballot:
    """The votes on one item. Never changed once made, which is why its encoding can be kept."""

    id: str
    positions: Sequence[str]
    votes: Mapping[str, Vote | None]
    """For each reviewer that was asked. `None` is an abstention."""
    auto: Sequence[str]
    """The positions that may be taken without a person: none after a veto."""
    category: str = ""
    unasked: tuple[str, ...] = field(default=(), kw_only=True)
    """Reviewers that take such items, and were not asked in order to save their cost. They are not in `votes`."""
    encoded: Any = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Verdict:
    """A strategy's answer: the position that won, or `None` to ask a person."""

    position: str | None
    why: str
    _: KW_ONLY
    risk: float | None = None
    """The estimated chance that the leading position is wrong."""
    audit_rate: float = 0.0
    draw: float = 1.0
    """A person checks the position when this random number is under `audit_rate`."""
    since: int = 0
    """Rulings on decisions before this number no longer describe the reviewers."""
    unasked: tuple[str, ...] = ()
    """The reviewers without whose votes this was reached. In an audit they are asked afterwards, and it stands."""
    witness: str | None = None
    """One of those, who is asked afterwards even with no audit, so that a change in the items would show."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "unasked", tuple(self.unasked))  # JSON gives a list.

    @property
    def audit(self) -> bool:
        return self.position is not None and self.draw < self.audit_rate

    @property
    def automatic(self) -> bool:
        return self.position is not None and not self.audit

    @property
    def asked_afterwards(self) -> tuple[str, ...]:
        """The reviewers whose votes are kept with the decision, though it does not rest on them."""
        return tuple(it for it in self.unasked if self.audit or it == self.witness)


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    """A past decision. Numbers rise with time.

    The ballot has every vote that was cast, including those that were asked for after the verdict.
    """

    number: int
    ballot: Ballot
    verdict: Verdict
    ruling: str | None = None
    learnt: Literal["history", "fair_sample"] | None = None
    """Set for a ruling that the owner brought along. Any sets the weights; only a fair sample proves a bound."""


def trust_from(agreed: int, ruled: int) -> float:
    """The chance of agreeing with the next ruling, by Laplace's rule: 0.5 with no record."""
    return (agreed + 1) / (ruled + 2)


@dataclass(frozen=True, slots=True)
class History:
    """What a panel knows, cut to a fixed size. It holds no vote of a reviewer that has since changed or left."""

    reviewers: tuple[str, ...]
    positions: tuple[str, ...]
    ruled: tuple[Case, ...] = ()
    """The latest rulings that the panel asked for, oldest first. Corrections that a person volunteered are no fair
    sample, so they are not here."""
    recent: tuple[Case, ...] = ()
    """The latest decisions, oldest first, with or without a ruling."""
    tallies: Mapping[tuple[str, str], tuple[int, int]] = field(default_factory=dict)
    """(reviewer, category) to (agreed, ruled), over all rulings."""
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)
    """For what a strategy derives from `ruled`. It starts empty whenever that changes."""
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)
    """The same, but it outlives new rulings: whoever reads an entry checks that it still holds."""

    def trust(self, reviewer: str, category: str = "") -> float:
        return trust_from(*self.tallies.get((reviewer, category), (0, 0)))


class Strategy(Protocol):
    def decide(self, ballot: Ballot, history: History, /) -> Verdict:
        """Must do no I/O, and must not take a position that some vote of an abstainer would have prevented."""
        ...


def judge(strategy: Strategy, ballot: Ballot, history: History) -> Verdict:
    """The strategy's verdict, held to the rules that apply under every strategy."""
    verdict = strategy.decide(ballot, history)
    if ballot.unasked:
        verdict = replace(verdict, unasked=ballot.unasked)
    position = verdict.position
    if not any(ballot.votes.values()):
        why = "no reviewer voted"
    elif position is None:
        return verdict
    elif not any(vote and vote.position == position for vote in ballot.votes.values()):
        why = f"the record favours {position!r}, for which no reviewer voted"
    elif position not in ballot.auto:
        why = f"{position!r} won, but only a person may take it"
    else:
        return verdict
    return Verdict(None, why, risk=verdict.risk, since=verdict.since, unasked=ballot.unasked, witness=verdict.witness)
