"""What an evaluation finds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from statistics import fmean
from typing import Any, NamedTuple

from .._util.jsonio import Json
from ..core.cost import NO_COST, Cost, dollars
from ..tables import folded
from .labels import matches, shown
from .stats import accuracy_interval, difference_interval, sign_test

WHOLE = "answer"
"""The name of the one field, where answers are compared whole."""


class Answer(NamedTuple):
    output: Any
    error: str | None = None


class Answers(NamedTuple):
    """All that one candidate said."""

    name: str
    repeats: list[list[Answer]]
    cost: Cost
    billed: int
    """The answers, less the failures that were free, which would make a model look cheap."""


@dataclass(frozen=True, slots=True)
class Difference:
    """A candidate's accuracy less that of the last candidate, on the same rows."""

    mean: float
    interval: tuple[float, float]
    wins: int
    """Rows on which it did better."""
    losses: int
    p_value: float


@dataclass(frozen=True, slots=True)
class Confusion:
    field: str
    expected: str
    answered: str
    count: int


@dataclass(frozen=True, slots=True)
class Score:
    name: str
    accuracy: float | None
    """The share of answers with every labelled field right. `None` for the reference, or if no row could be scored."""
    interval: tuple[float, float] | None
    """At 95%."""
    difference: Difference | None
    by_field: dict[str, float]
    confusions: tuple[Confusion, ...]
    """The most frequent first."""
    failed: int
    """Answers that are errors. They count as wrong."""
    cost: Cost
    dollars_per_1000: Decimal | None

    def to_json(self) -> Json:
        per_1000 = None if self.dollars_per_1000 is None else f"{self.dollars_per_1000:f}"
        return asdict(self) | {"cost": self.cost.to_json(), "dollars_per_1000": per_1000}


@dataclass(frozen=True, slots=True)
class Disagreement:
    """A row that some candidate got wrong or failed on."""

    key: Any
    expected: dict[str, Any] | None
    """By field. `None` where there are no labels."""
    answers: dict[str, list[Answer]]
    """By candidate, one for each repeat."""


@dataclass(frozen=True, slots=True)
class Evaluation(Sequence[Score]):
    """One `Score` for each candidate, by position or by name. Printing it gives a table."""

    scores: tuple[Score, ...]
    rows: int
    """Those that were scored."""
    unscored: int
    """Rows with no label, or on which the reference failed."""
    repeat: int
    reference: str | None
    """The candidate whose answers stood for labels."""
    disagreements: tuple[Disagreement, ...]

    @property
    def cost(self) -> Cost:
        return sum((score.cost for score in self.scores), NO_COST)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, at: Any) -> Any:
        return {score.name: score for score in self.scores}[at] if isinstance(at, str) else self.scores[at]

    def __iter__(self) -> Iterator[Score]:
        return iter(self.scores)

    def to_json(self) -> Json:
        """All but the disagreements."""
        counts = {name: getattr(self, name) for name in ("rows", "unscored", "repeat", "reference")}
        return counts | {"cost": self.cost.to_json(), "scores": [score.to_json() for score in self.scores]}

    def __str__(self) -> str:
        paired = any(score.difference for score in self.scores)
        head = ["", "agreement" if self.reference else "accuracy", "95% interval", "failed", "1,000 rows"]
        lines = [head + [f"against {self.scores[-1].name}"] * paired]
        for score in self.scores:
            share = "reference" if score.name == self.reference else "-"
            cells = [
                score.name,
                share if score.accuracy is None else f"{score.accuracy:.1%}",
                "{:.1%} to {:.1%}".format(*score.interval) if score.interval else "",
                f"{score.failed:,}",
                "unknown" if score.dollars_per_1000 is None else dollars(score.dollars_per_1000),
            ]
            lines.append(cells + [_worded(score.difference)] * paired)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def __repr__(self) -> str:
        return str(self)


def _worded(difference: Difference | None) -> str:
    if difference is None:
        return ""
    low, high = difference.interval
    verdict = "worse" if high < 0 else "better" if low > 0 else "no clear difference"
    return f"{difference.mean * 100:+.1f} points ({low * 100:+.1f} to {high * 100:+.1f}): {verdict}"


def field_of(output: Any, field: str, is_object: bool) -> Any:
    return output.get(field) if is_object and isinstance(output, dict) else output


def score(
    candidates: Sequence[Answers],
    keys: Sequence[Any],
    labels: Sequence[Json] | None,
    fields: Sequence[str],
    unlabelled: int,
) -> Evaluation:
    """`labels` are by field, and `fields` is empty where answers are compared whole.

    Without labels, each repeat is held to the same repeat of the last candidate.
    """
    reference, is_object = None if labels is not None else candidates[-1], bool(fields)
    repeat = len(candidates[0].repeats)

    def expected(row: int, turn: int) -> Json | None:
        if labels is not None:
            return labels[row]
        output, error = candidates[-1].repeats[turn][row]
        return None if error else {field: field_of(output, field, is_object) for field in fields or [WHOLE]}

    truths = {row: [it for turn in range(repeat) if (it := expected(row, turn))] for row in range(len(keys))}
    truths = {row: truth for row, truth in truths.items() if len(truth) == repeat}
    marks = [_Marks(it, {} if it is reference else truths, is_object) for it in candidates]
    disputed = [row for row in range(len(keys)) if row not in truths or any(it.rows.get(row, 1) < 1 for it in marks)]
    disagreements = tuple(
        Disagreement(
            keys[row], labels[row] if labels else None, {it.name: [run[row] for run in it.repeats] for it in candidates}
        )
        for row in disputed
    )
    scores = tuple(it.score(None if reference or it is marks[-1] else marks[-1]) for it in marks)
    unscored = unlabelled + len(keys) - len(truths)
    return Evaluation(scores, len(truths), unscored, repeat, reference.name if reference else None, disagreements)


class _Marks:
    """One candidate's answers, held to what was expected."""

    def __init__(self, answers: Answers, truths: dict[int, list[Json]], is_object: bool) -> None:
        self._answers = answers
        self.rows: dict[int, float] = {}
        """The share of each row's answers that was right."""
        self._asked, self._right = Counter[str](), Counter[str]()
        self._confusions: Counter[tuple[str, str, str]] = Counter()
        self._spellings: dict[str, str] = {}
        for row, truth in truths.items():
            runs = zip(answers.repeats, truth, strict=True)
            self.rows[row] = fmean(self._mark(run[row], labels, is_object) for run, labels in runs)

    def _mark(self, answer: Answer, labels: Json, is_object: bool) -> bool:
        self._asked.update(labels.keys())
        if answer.error:
            return False
        given = {field: field_of(answer.output, field, is_object) for field in labels}
        wrong = [field for field, label in labels.items() if not matches(given[field], label)]
        self._right.update(labels.keys() - wrong)
        self._confusions.update((field, self._spelled(labels[field]), self._spelled(given[field])) for field in wrong)
        return not wrong

    def _spelled(self, value: Any) -> str:
        return self._spellings.setdefault(folded(text := shown(value)), text.strip())

    def score(self, baseline: "_Marks | None") -> Score:
        name, repeats, cost, billed = self._answers
        scores = list(self.rows.values())
        difference = None
        if baseline and scores:
            gaps = [own - baseline.rows[row] for row, own in self.rows.items()]
            wins, losses = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
            difference = Difference(fmean(gaps), difference_interval(gaps), wins, losses, sign_test(wins, losses))
        return Score(
            name,
            fmean(scores) if scores else None,
            accuracy_interval(scores, len(repeats)) if scores else None,
            difference,
            {field: self._right[field] / count for field, count in self._asked.items()},
            tuple(Confusion(*cells, count) for cells, count in self._confusions.most_common()),
            sum(answer.error is not None for run in repeats for answer in run),
            cost,
            None if cost.total is None or not billed else round(cost.total * 1000 / billed, 6),
        )
