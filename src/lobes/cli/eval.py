"""`lobes eval`."""

import asyncio
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from .._util.jsonio import Json
from ..bulk import Prompt, progress
from ..bulk.comparison import Candidate, Comparison, candidate_name
from ..bulk.job import Job
from ..bulk.scores import WHOLE, Answer, Evaluation, field_of
from ..bulk.sheet import Sheet
from ..core.cost import ZERO, dollars
from ..errors import ConfigError
from ..loop.inputs import read_briefs
from ..store import jobs_status
from ..tables import Record, as_text, folded
from . import common, sheets
from .settings import claude_for, store_for
from .sheets import WAITING, OutputFile, counted

MAX_SHOWN = 5


def _share(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise click.BadParameter("give a share such as 0.9 or 90%")
    return share


@click.command()
@click.option("--prompt", "prompts", multiple=True, metavar="TEMPLATE", help="As for `lobes map`. Repeatable.")
@click.option("--prompt-file", "files", multiple=True, type=common.FILE, help="A file with a --prompt. Repeatable.")
@click.option("--model", "-m", "models", multiple=True, metavar="MODEL", help="Repeatable. The last is the baseline.")
@click.option("--expect", multiple=True, metavar="FIELD=COLUMN", help="The column of a field's labels. Repeatable.")
@click.option("--compare", multiple=True, metavar="FIELD", help="With no labels, compare only this. Repeatable.")
@click.option("--repeat", type=click.IntRange(min=1), default=1, metavar="N", help="Ask each row so many times.")
@click.option("--at-least", callback=_share, metavar="SHARE", help="Exit with 1 if an accuracy is lower, as in 90%.")
@click.option("--out", type=common.FILE, help="A file for the rows that any candidate got wrong.")
@sheets.job_options
def eval(out: Path | None, name: str | None, as_json: bool, **flags: Any) -> None:
    """Compare models or prompts on the rows of INPUT, against its labels or else against the last of them."""
    input = sheets.checked_input(flags)
    if flags["expect"] and flags["compare"]:
        raise click.UsageError("--compare is for rows with no labels; --expect already names the fields")
    store = store_for(flags["store"])
    shares = name is None and flags["repeat"] == 1
    job = Job(sheets.job_about("eval", input) if name is None else name, store, shares=shares)
    comparison, sheet = _comparison(input, job, out, flags)
    output = OutputFile(out, sheet.table, job, flags["force"]) if out else None

    async def run() -> int:
        if output:
            await output.check()
        if flags["dry_run"]:
            await _say_estimate(comparison, as_json)
            return 0
        job.command = (sheet.count, b"")
        if flags["no_wait"] and (waiting := await comparison.submit()):
            sheets.say_waiting(job, waiting, as_json)
            return WAITING
        with progress.in_terminal(comparison.count) as advance:
            found = await comparison.run(advance)
        await job.store.write(lambda tx: jobs_status.finish(tx, job.name))
        common.say_json({"job": job.name, **found.to_json()}) if as_json else _say_scores(found)
        sheets.say_copied(job)
        _say_failures(found, sheet)
        if output:
            await _write_disagreements(found, comparison.fields, sheet, output)
        where = f"written to {out}" if out else "--out writes them to a file"
        common.remark(
            f"{counted(len(found.disagreements), 'row')} in dispute ({where}) · {found.cost} for these answers"
        )
        return _exit_code(found, flags["at_least"])

    with sheets.reporting(job, sheet.count):
        if code := asyncio.run(run()):
            raise SystemExit(code)


def _comparison(input: str, job: Job, out: Path | None, flags: dict[str, Any]) -> tuple[Comparison, Sheet]:
    templates, schema = _templates(flags["prompts"], flags["files"]), common.read_schema(flags["schema"])
    if input == "-" and len(templates) > 1:
        raise click.UsageError("to compare prompts, give the rows as a file")
    columns = _label_columns(flags["expect"], schema)
    options = (flags["attach"], schema, flags["encoding"], flags["sheet"])
    exclude = sheets.own_files(job, flags, out, *flags["files"])
    read = {name: Sheet(input, it, *options, exclude=exclude, needs=columns.values()) for name, it in templates.items()}
    first = next(iter(read.values()))
    for notice in first.table.notices:
        sheets.note(notice)
    for column in columns.values():
        if any(f"{{{folded(column)}}}" in folded(it.replace("{{", "")) for it in templates.values()):
            raise ConfigError(f"the prompt shows the model {{{column}}}, which holds the labels")
    columns = {field: first.table.column(column) for field, column in columns.items()}
    variants = _asked(read, list(columns.values()), flags["sample"])
    records = [prompt.key for prompt in next(iter(variants.values()))]
    system = read_briefs(common.read_briefs_option(flags["briefs"]))
    models = [claude_for(model, flags["max_tokens"], effort=flags["effort"]) for model in flags["models"] or [None]]
    comparison = Comparison(
        candidates=[
            Candidate(candidate_name(claude.name, variant, len(models)), claude, system, prompts)
            for claude in models
            for variant, prompts in variants.items()
        ],
        expected=[_label(record, columns) for record in records] if columns else None,
        output=schema,
        fields=flags["compare"],
        job=job,
        **{name: flags[name] for name in ("repeat", "batch", "budget", "concurrency")},
    )
    for notice in comparison.notices:
        sheets.note(notice)
    return comparison, first


def _templates(prompts: Sequence[str], files: Sequence[Path]) -> dict[str, str]:
    """By name. A lone prompt needs none."""
    if not (prompts or files):
        raise click.UsageError("give --prompt or --prompt-file")
    named = {f"prompt {number}": text for number, text in enumerate(prompts, 1)}
    named |= {str(path): sheets.read_template(path) for path in files}
    return named if len(named) > 1 else {"": next(iter(named.values()))}


def _label_columns(expect: Sequence[str], schema: Json | type[str]) -> dict[str, str]:
    """By field. The field is empty where a column holds the whole answer."""
    fields = list(schema.get("properties", ())) if isinstance(schema, dict) else []
    columns: dict[str, str] = {}
    for pair in expect:
        field, equals, column = (part.strip() for part in pair.partition("="))
        if not equals:
            field, column = fields[0] if len(fields) == 1 else field if fields else WHOLE, field
        if not fields and field != WHOLE:
            raise ConfigError(
                f"the answer has no field {field!r}: give a --schema, or only the column, as --expect {column}"
            )
        if (field := field if fields else "") in columns:
            raise click.UsageError(f"--expect {pair} names a field that has labels already")
        columns[field] = column
    return columns


def _label(record: Record, columns: dict[str, str]) -> Any:
    cells = {field: record.cells.get(column) for field, column in columns.items()}
    return cells.get("", cells)


def _asked(read: dict[str, Sheet], labels: Sequence[str], sample: int | None) -> dict[str, list[Prompt]]:
    """Each variant's prompts, for the rows that none of them skips."""
    prompts = {name: list(sheet.prompts()) for name, sheet in read.items()}
    skipped = {it.key.line: why for name in read for it in prompts[name] if (why := read[name].skipped(it.key))}
    name, first = next(iter(read.items()))
    for line, why in list(skipped.items())[:MAX_SHOWN]:
        common.remark(f"{first.table.where(line)}: not asked: {why}")
    if len(skipped) > MAX_SHOWN:
        common.remark(f"{len(skipped):,} rows in all are not asked")
    records = [it.key for it in prompts[name] if it.key.line not in skipped]
    lines = {it.line for it in records}
    if sample:
        labelled = [it.line for it in records if not labels or any(it.text(column).strip() for column in labels)]
        lines = sheets.picked(labelled, sample)
    return {name: [it for it in rows if it.key.line in lines] for name, rows in prompts.items()}


async def _say_estimate(comparison: Comparison, as_json: bool) -> None:
    surveys = [await comparison.bulk(question).survey(comparison.prompts(it)) for it, question in comparison.runs]
    estimates = [survey.estimate() for survey in surveys]
    amounts = [estimate.likely for estimate in estimates]
    likely = None if None in amounts else sum(filter(None, amounts), ZERO)
    requests = sum(estimate.requests for estimate in estimates)
    if as_json:
        return common.say_json({"requests": requests, "likely": likely})
    return common.say(
        f"{requests:,} to ask; " + ("a price is unknown" if likely is None else f"about {dollars(likely)}")
    )


def _say_scores(found: Evaluation) -> None:
    why = "the reference failed on" if found.reference else "have no label"
    unscored = f"; left out are {found.unscored:,} that {why}" if found.unscored else ""
    times = f", each asked {found.repeat} times" if found.repeat > 1 else ""
    common.say(f"{counted(found.rows, 'row')}{times}{unscored}\n\n{found}")
    for score in found:
        if score.confusions:
            shares = ", ".join(f"{field} {share:.1%}" for field, share in score.by_field.items())
            common.say(f"\n{score.name}" + (f": {shares}" if len(score.by_field) > 1 else ""))
        for it in score.confusions[:MAX_SHOWN]:
            common.say(f"{it.count:>6,}  {it.field}: {it.expected[:60]!r} taken for {it.answered[:60]!r}")


def _say_failures(found: Evaluation, sheet: Sheet) -> None:
    failures = [
        f"{sheet.table.where(row.key.line)}, {name}: {answer.error}"
        for row in found.disagreements
        for name, answers in row.answers.items()
        for answer in answers
        if answer.error
    ]
    for line in failures[:MAX_SHOWN]:
        common.remark(line)
    if failures:
        common.remark(f"{counted(len(failures), 'answer')} failed, and none counts as right: run it again to retry")


async def _write_disagreements(found: Evaluation, fields: Sequence[str], sheet: Sheet, output: OutputFile) -> None:
    inputs = ["file"] if sheet.table.is_folder else list(sheet.table.columns)
    columns: dict[tuple[str, str], str] = {}
    for score in found:
        for field in fields or [""]:
            column = f"{score.name}: {field}" if field else score.name
            while folded(column) in map(folded, [*inputs, *columns.values()]):
                column = f"answer_{column}"
            columns[score.name, field] = column
    async with output.writing([*inputs, *columns.values()]) as write:
        for row in found.disagreements:
            given = {column: _cell(row.answers[name], field) for (name, field), column in columns.items()}
            write({column: row.key.cells.get(column) for column in inputs} | given)


def _cell(answers: list[Answer], field: str) -> Any:
    """A list only where the repeats differ."""
    values = [f"failed: {it.error}" if it.error else field_of(it.output, field, bool(field)) for it in answers]
    return values[0] if len(set(map(as_text, values))) == 1 else values


def _exit_code(found: Evaluation, at_least: float | None) -> int:
    if at_least is None:
        return int(any(score.failed for score in found))
    low = [it for it in found if it.name != found.reference and round(it.accuracy or 0, 9) < round(at_least, 9)]
    for score in low:
        common.remark(f"{score.name} is below --at-least {at_least:.1%}")
    return int(bool(low) or bool(found.reference and found.unscored))
