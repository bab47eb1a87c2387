"""`Comparison`: the same rows, asked of several models or with several prompts, and then scored."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

from .._util.checks import whole_number
from .._util.jsonio import Json
from ..core.cost import NO_COST
from ..errors import ConfigError
from ..loop import Check
from ..tables import folded
from ..wire import Claude
from .answers import plain, resolved, schema_of
from .bulk import Bulk
from .labels import as_label, can_match, is_blank, read_column, shown
from .question import Question
from .rows import CONCURRENCY, Prompt, Row
from .scores import WHOLE, Answer, Answers, Evaluation, score

if TYPE_CHECKING:
    from .job import Job


class Candidate(NamedTuple):
    name: str
    claude: Claude
    system: str
    prompts: Sequence[str | Prompt]


def candidate_name(model: str, variant: str, models: int) -> str:
    """`variant` names the wording, and is empty if there is only one."""
    return f"{model}, {variant}" if variant and models > 1 else variant or model


@dataclass(kw_only=True)
class Comparison:
    """Making one checks it. All candidates and repeats are one job, with one budget."""

    candidates: Sequence[Candidate]
    expected: Sequence[Any] | None
    output: Any
    fields: Sequence[str] = ()
    """Those to compare when there are no labels. By default, all."""
    repeat: int = 1
    max_tokens: int | None = None
    check: Check[Any] | None = None
    job: "Job | None" = None
    batch: bool = False
    budget: Decimal | float | str | None = None
    concurrency: int = CONCURRENCY

    def __post_init__(self) -> None:
        self._check_candidates()
        schema = schema_of(self.output)
        self._known = list(schema.get("properties", ())) if isinstance(schema, dict) else []
        self._labels: list[Json] | None = None
        self.notices: list[str] = []
        """About labels that no answer can match."""
        self._rows = list(range(len(self.candidates[0].prompts)))
        """The positions of those that are asked."""
        self.fields = [self._field(name) for name in self.fields] or self._known
        if self.expected is not None:
            labels = [self._by_field(label) for label in self.expected]
            self._rows = [row for row, label in enumerate(labels) if label]
            self._labels = [labels[row] for row in self._rows]
            self._read_labels(self._labels, schema if isinstance(schema, dict) else {})
        if not self._rows:
            raise ConfigError(
                "there is nothing to evaluate: no row has " + ("a label" if self.expected else "a prompt")
            )
        self.runs = [
            (it, Question(it.claude, it.system, self.output, self.max_tokens, self.check, turn))
            for it in self.candidates
            for turn in range(whole_number("repeat", self.repeat))
        ]
        for _, question in self.runs:  # Each is checked before the first is paid for.
            self.bulk(question)

    @property
    def count(self) -> int:
        """The answers that it takes."""
        return len(self._rows) * len(self.runs)

    def bulk(self, question: Question[Any]) -> Bulk[Any]:
        return Bulk(question, self.job, self.batch, self.budget, self.concurrency)

    def prompts(self, candidate: Candidate) -> list[str | Prompt]:
        return [candidate.prompts[row] for row in self._rows]

    async def submit(self) -> int:
        """Send the batches of all candidates, so that they wait side by side. Returns the requests under way."""
        return [await self.bulk(question).submit(self.prompts(it)) for it, question in self.runs][-1]

    async def run(self, on_row: Callable[[Row[Any]], None] = lambda row: None) -> Evaluation:
        if self.batch:
            await self.submit()
        answers = {it.name: Answers(it.name, [], NO_COST, 0) for it in self.candidates}
        for candidate, question in self.runs:
            new = await self._ask(candidate, question, on_row)
            name, repeats, cost, billed = answers[candidate.name]
            answers[name] = Answers(name, repeats + new.repeats, cost + new.cost, billed + new.billed)
        first = self.candidates[0].prompts
        keys = [row if (key := getattr(first[row], "key", None)) is None else key for row in self._rows]
        return score(list(answers.values()), keys, self._labels, self.fields, len(first) - len(keys))

    async def _ask(self, candidate: Candidate, question: Question[Any], on_row: Callable[[Row[Any]], None]) -> Answers:
        bulk, answers, cost, billed = self.bulk(question), list[Answer](), NO_COST, 0
        async with contextlib.aclosing(bulk.rows(self.prompts(candidate))) as rows:
            async for row in rows:
                on_row(row)
                cost += (own := getattr(row.result or row.error, "cost", NO_COST))
                error = None if row.result else str(row.error) or type(row.error).__name__
                answers.append(Answer(plain(row.result.output) if row.result else None, error))
                billed += bool(row.result) or own.total != 0
        if bulk.spent_from and not self.job:  # A job keeps count of its earlier runs by itself.
            self.budget = max(Decimal(0), bulk.spent_from.left)
        return Answers(candidate.name, [answers], cost, billed)

    def _check_candidates(self) -> None:
        candidates, names = self.candidates, [it.name for it in self.candidates]
        if len(candidates) < (1 if self.expected is not None else 2):
            raise ConfigError("an evaluation needs labels and a model, or else two models or prompts to compare")
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ConfigError(f"{twice!r} is given twice")
        counts = {len(it.prompts) for it in candidates}
        if len(counts) > 1:
            raise ConfigError("each list of prompts must have the same rows, but their lengths differ")
        if self.expected is not None and len(self.expected) not in counts:
            raise ConfigError(f"there are {counts.pop():,} prompts and {len(self.expected):,} labels")
        # Whichever candidate runs next collects all the job's batches.
        if (
            self.batch
            and len({(it.claude.route.address(), it.claude.route.client, it.claude.price) for it in candidates}) > 1
        ):
            raise ConfigError("in a batch, all candidates need the same endpoint, credential and `price`")

    def _read_labels(self, labels: list[Json], schema: Json) -> None:
        """A label that no answer can match would pass for a fault of the models."""
        for field in dict.fromkeys(field for label in labels for field in label):
            kind = resolved(schema["properties"][field] if self._known else schema, schema)
            rows = [label for label in labels if field in label]
            for row, value in zip(rows, read_column(field, [row[field] for row in rows], kind), strict=True):
                row[field] = value
            if unfit := [shown(row[field])[:60] for row in rows if not can_match(row[field], kind)]:
                examples = ", ".join(map(repr, list(dict.fromkeys(unfit))[:3]))
                fault = f"no answer can match {len(unfit):,} of the labels of {field!r}, such as {examples}"
                if len(unfit) == len(rows):
                    raise ConfigError(f"{fault}: correct the labels or the schema")
                self.notices.append(f"{fault}, so they count as wrong")

    def _by_field(self, label: Any) -> Json:
        """Empty for a row without a label."""
        if is_blank(label):
            return {}
        given = as_label(label)
        if not self._known:
            return {WHOLE: given}
        if isinstance(label, Mapping):
            return {self._field(name): value for name, value in given.items() if value is not None}
        if isinstance(given, dict):  # An instance of the output's type, in which `None` is a value.
            return {self._field(name): value for name, value in given.items()}
        if len(self._known) == 1:
            return {self._known[0]: given}
        raise ConfigError(
            f"the answer has several fields, so a label must name one, as {{{self._known[0]!r}: {label!r}}}"
        )

    def _field(self, name: str) -> str:
        found = [name] if name in self._known else [it for it in self._known if folded(it) == folded(name)]
        if not found:
            known = f"its fields are {', '.join(map(repr, self._known))}" if self._known else "it has no fields"
            raise ConfigError(f"the answer has no field {name!r} to compare; {known}")
        return found[0]
