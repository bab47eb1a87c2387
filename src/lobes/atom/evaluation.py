"""Comparing models and prompts on the same rows."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeAlias

from .._util.sync import run
from ..bulk import CONCURRENCY, Prompt, progress
from ..bulk.bulk import is_frame, optional_job
from ..bulk.comparison import Candidate, Comparison, candidate_name
from ..bulk.scores import Evaluation
from ..core.schema import Output, T
from ..errors import ConfigError
from ..loop import Check
from ..loop.inputs import Briefs, read_briefs
from ..wire import Claude, ModelLike
from .atom import Atom

if TYPE_CHECKING:
    from ..store import StoreSpec

Models: TypeAlias = ModelLike | Atom | Iterable[ModelLike | Atom] | Mapping[str, ModelLike | Atom]
Rows: TypeAlias = Iterable[str | Prompt]


async def evaluate(
    models: Models,
    prompts: Rows | Mapping[str, Rows],
    /,
    *,
    expected: Iterable[Any] | None = None,
    output: Output[T] = str,  # type: ignore[assignment]
    repeat: int = 1,
    briefs: Briefs | None = None,
    max_tokens: int | None = None,
    check: Check[T] | None = None,
    job: str | None = None,
    store: "StoreSpec" = None,
    batch: bool = False,
    budget: Decimal | float | str | None = None,
    concurrency: int = CONCURRENCY,
) -> Evaluation:
    """Asks each model the same prompts, and scores its answers against `expected`, or else against the last model's.

    A label is a whole answer, or a dict of some of its fields. To compare wordings, pass a dict of lists of prompts.
    The other options are those of `Atom.map`, and `job` and `budget` cover all the models.
    """
    atoms = _named(models)
    variants = {name: _listed(it, "prompts") for name, it in _variants(prompts).items()}
    candidates = [
        Candidate(
            candidate_name(model, variant, len(atoms)),
            atom.claude,
            read_briefs(atom.briefs if briefs is None else briefs),
            rows,
        )
        for model, atom in atoms.items()
        for variant, rows in variants.items()
    ]
    comparison = Comparison(
        candidates=candidates,
        expected=None if expected is None else _listed(expected, "expected"),
        output=output,
        repeat=repeat,
        max_tokens=max_tokens,
        check=check,
        job=optional_job(job, store),
        batch=batch,
        budget=budget,
        concurrency=concurrency,
    )
    for notice in comparison.notices:
        logging.getLogger("lobes.bulk").warning("%s", notice)
    with progress.in_notebook(comparison.count) as advance:
        return await comparison.run(advance)


def evaluate_sync(
    models: Models, prompts: Rows | Mapping[str, Rows], /, *, expected: Iterable[Any] | None = None, **options: Any
) -> Evaluation:
    """`evaluate`, for code that is not async. The prompts and labels are read on the caller's thread."""
    variants = {name: _listed(it, "prompts") for name, it in _variants(prompts).items()}
    labels = None if expected is None else _listed(expected, "expected")
    return run(evaluate(models, variants, expected=labels, **options))


def _named(models: Models) -> dict[str, Atom]:
    """Unless they come with names, each is called after its model."""
    if isinstance(models, Mapping):
        return {str(name): it if isinstance(it, Atom) else Atom(it) for name, it in models.items()}
    listed = [models] if isinstance(models, str | Claude | Atom) else models
    named, counts = {}, Counter[str]()
    for atom in (it if isinstance(it, Atom) else Atom(it) for it in listed):
        name = " ".join(filter(None, (atom.claude.name, atom.claude.effort)))
        counts[name] += 1
        named[name if counts[name] == 1 else f"{name} ({counts[name]})"] = atom
    return named


def _variants(prompts: Rows | Mapping[str, Rows]) -> Mapping[str, Rows]:
    return prompts if isinstance(prompts, Mapping) else {"": prompts}


def _listed(items: Iterable[Any], what: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable) or is_frame(items):
        raise ConfigError(f"{what} must be a list with one item for each row, not a {type(items).__name__}")
    return list(items)
