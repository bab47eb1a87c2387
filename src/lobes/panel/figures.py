"""How a panel and its reviewers are doing."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from typing import Self

from .._util.jsonio import Json
from .decision import Decision
from .votes import trust_from


@dataclass(frozen=True, slots=True)
class Trust:
    """A reviewer's votes against people's rulings, since its model or prompt last changed."""

    agreed: int = 0
    ruled: int = 0
    categories: dict[str, "Trust"] = field(default_factory=dict)
    """The same for each category; items without one are under ""."""

    @property
    def trust(self) -> float:
        return trust_from(self.agreed, self.ruled)

    @classmethod
    def over(cls, categories: dict[str, "Trust"]) -> Self:
        return cls(
            sum(it.agreed for it in categories.values()), sum(it.ruled for it in categories.values()), categories
        )

    def to_json(self) -> Json:
        categories = {name: _counts(it) for name, it in self.categories.items()}
        return _counts(self) | {"categories": categories}


def _counts(trust: Trust) -> Json:
    return {"trust": trust.trust, "agreed": trust.agreed, "ruled": trust.ruled}


@dataclass(frozen=True, slots=True)
class Tally:
    """Counts over some decisions."""

    decided: int = 0
    automatic: int = 0
    waiting: int = 0
    overturned: int = 0
    """Automatic decisions that a person reversed."""
    audited: int = 0
    """Audits that have a ruling."""
    audited_wrong: int = 0
    weight: int = field(default=0, repr=False)
    weight_wrong: int = field(default=0, repr=False)

    @property
    def automatic_share(self) -> float | None:
        return self.automatic / self.decided if self.decided else None

    @property
    def error(self) -> float | None:
        """The wrong share of automatic decisions, as measured by audits, each counted for those it stands for."""
        return self.weight_wrong / self.weight if self.weight else None

    @classmethod
    def of(cls, decision: Decision) -> Self:
        if decision.learnt:  # The panel did not decide it.
            return cls()
        verdict = decision.verdict
        audited = verdict.audit and bool(decision.rulings)
        wrong = decision.position != verdict.position
        weight = round(1000 * (1 / verdict.audit_rate - 1)) if audited else 0
        counts = (verdict.automatic, decision.position is None, verdict.automatic and wrong, audited, audited and wrong)
        return cls(1, *map(int, (*counts, weight, weight * wrong)))

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> Self:
        return cls(*map(sum, zip(*map(astuple, tallies), strict=True)))

    def to_json(self) -> Json:
        shown = (name for name in (*self.__slots__, "automatic_share", "error") if not name.startswith("weight"))
        return {name: getattr(self, name) for name in shown}


@dataclass(frozen=True, slots=True)
class Report:
    max_error: float | None
    """The strategy's, if it has one."""
    days: dict[str, Tally]
    """By the day of the decision in UTC, oldest first."""

    @property
    def total(self) -> Tally:
        return Tally.total(self.days.values())

    def to_json(self) -> Json:
        days = [{"day": day, **tally.to_json()} for day, tally in self.days.items()]
        return {"max_error": self.max_error, "total": self.total.to_json(), "days": days}
