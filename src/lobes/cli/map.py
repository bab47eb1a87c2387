"""`lobes map`."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncGenerator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from .._util.jsonio import Json
from ..bulk import Row, progress
from ..bulk.bulk import Bulk, cancel
from ..bulk.estimate import Survey
from ..bulk.job import Job
from ..bulk.question import Question
from ..bulk.sheet import Sheet
from ..core.cost import dollars
from ..errors import LimitError, LobesError
from ..loop.inputs import read_briefs
from ..store import Tx, jobs_status, spend
from ..tables import as_text
from . import common, sheets
from .settings import claude_for, shared_store, store_for
from .sheets import WAITING, Command, OutputFile, Tally, counted

MAX_SHOWN_CHARS = 60


@click.command()
@click.option("--prompt", metavar="TEMPLATE", help="The question; {name} stands for a column's cell.")
@click.option("--prompt-file", type=common.FILE, help="A file that holds the --prompt.")
@click.option("--out", type=common.FILE, help="The .csv, .tsv, .xlsx or .jsonl file to write.")
@click.option("--explode", metavar="FIELD", help="Write a row for each item of this list in the answer.")
@common.model_option
@sheets.job_options
@common.cite_option
@click.option("--cancel", "cancels", is_flag=True, help="Stop the job and cancel its batches.")
@click.option("--erase", is_flag=True, help="Delete the job's stored answers.")
@common.temporal_option
def map(out: Path | None, name: str | None, as_json: bool, **flags: Any) -> None:
    """Ask one question of each row of INPUT. The same command again resumes.

    INPUT is a CSV, JSON, Parquet or workbook file, - for standard input, or a folder or glob with one row a file.
    """
    input, temporal = sheets.checked_input(flags), flags["temporal"]
    for actions in (("sample", "dry_run", "no_wait"), ("dry_run", "cancels", "erase")):
        if len(given := [it for it in actions if flags[it]]) > 1:
            names = (f"--{it.replace('_', '-').replace('cancels', 'cancel')}" for it in given)
            raise click.UsageError(f"give only one of {' and '.join(names)}")
    if temporal is not None and flags["batch"]:
        raise click.UsageError("a --batch is run by the API, and needs no --temporal")
    if not (out or flags["sample"] or flags["dry_run"] or (name and (flags["cancels"] or flags["erase"]))):
        raise click.UsageError("give --out, the file to write, or try a few rows with --sample 20")
    store = store_for(flags["store"]) if temporal is None else shared_store(flags["store"])
    unnamed = str(out.resolve()) if out else sheets.job_about("sample", input)
    job = Job(unnamed if name is None else name, store, shares=name is None)
    if flags["cancels"] or flags["erase"]:
        asyncio.run(job.erase() if flags["erase"] else cancel(claude_for(flags["model"]), job))
        common.remark("the job is erased" if flags["erase"] else "the job is stopped; its answers so far are kept")
        return
    command = _command(input, sheets.own_files(job, flags, out, flags["prompt_file"]), flags)
    question, sheet = command.question(), command.read()
    output = OutputFile(out, sheet.table, job, flags["force"]) if out else None
    run = _Run(question, sheet, job, output, as_json, flags)
    with sheets.reporting(job, sheet.count):
        if code := asyncio.run(run.go(command)):
            raise SystemExit(code)


def _command(input: str, exclude: list[Path], flags: dict[str, Any]) -> Command:
    if (flags["prompt"] is None) == (flags["prompt_file"] is None):
        raise click.UsageError("give either --prompt or --prompt-file")
    claude = claude_for(flags["model"], flags["max_tokens"], effort=flags["effort"])
    schema = common.read_schema(flags["schema"])
    return Command(
        folder=os.getcwd(),
        input=input,
        exclude=[str(path) for path in exclude],
        prompt=sheets.read_template(flags["prompt_file"]) if flags["prompt_file"] else flags["prompt"],
        attach=list(flags["attach"]),
        schema=schema if isinstance(schema, dict) else None,
        system=read_briefs(common.read_briefs_option(flags["briefs"])),
        model=claude.model.id,
        max_tokens=claude.cap(),
        **{name: flags[name] for name in ("effort", "encoding", "sheet", "cite", "explode")},
    )


class _Unwritten(LobesError):
    """The output is left as it is."""


class _Run:
    def __init__(
        self,
        question: Question[Any],
        sheet: Sheet,
        job: Job,
        output: OutputFile | None,
        as_json: bool,
        flags: dict[str, Any],
    ) -> None:
        self._sheet, self._job, self._output, self._as_json, self._flags = sheet, job, output, as_json, flags
        bulk = functools.partial(Bulk, question, job, budget=flags["budget"], concurrency=flags["concurrency"])
        self._live = bulk(False)
        self._bulk = bulk(flags["batch"], row_costs=progress.has_terminal())
        self._written: int | None = None
        """The answers in the job's output before this run, if that is known."""
        self._tokens_before = 0

    async def go(self, command: Command) -> int:
        """Returns the exit code."""
        job, flags = self._job, self._flags
        if self._output:
            await self._output.check()
        if flags["dry_run"]:
            survey = await self._survey()
            sheets.say_copied(job)
            common.say_json(asdict(survey.estimate())) if self._as_json else _say_estimate(survey)
            return 0
        last_run = await job.store.read(lambda tx: jobs_status.last_run(tx, job.name))
        self._written, self._tokens_before = last_run.written if last_run else None, await self._output_tokens()
        if not (flags["sample"] and self._written):  # A trial must not hide the run that wrote the output.
            job.command = (self._sheet.count, command.dumps())
        if flags["sample"]:
            return await self._sample(flags["sample"])
        if flags["no_wait"] and (waiting := await self._bulk.submit(self._sheet.prompts())):
            sheets.say_copied(job)
            sheets.say_waiting(job, waiting, self._as_json)
            return WAITING
        return await self._all()

    async def _all(self) -> int:
        assert self._output
        job, sheet = self._job, self._sheet
        try:
            tally = await self._write(self._output, await self._rows(), finished=True)
        except LimitError as error:
            common.remark(f"lobes: {error}")
            rows = self._bulk.stored(sheet.prompts(), LimitError("not asked: over the budget", limit=error.limit))
            tally = await self._write(self._output, rows, finished=False)
        cost = (await job.status()).cost
        for line in tally.remarks:
            common.remark(line)
        sheets.say_copied(job)
        skipped = f", {tally.skipped:,} of them skipped" if tally.skipped else ""
        failures = f", of which {tally.failed:,} failed (run it again to retry them)" if tally.failed else ""
        source = f" from {counted(tally.rows, 'input row')}" if tally.written != tally.rows else ""
        wrote = f"wrote {counted(tally.written, 'row')} to {self._output.path}{source}"
        common.remark(f"{wrote}{failures}{skipped} · {cost} for the job")
        if self._as_json:
            counts = {"rows": tally.rows, "failed": tally.failed, "skipped": tally.skipped}
            common.say_json({"job": job.name, **counts, "reused": job.copied.total(), "cost": cost.to_json()})
        return 1 if tally.failed else 0

    async def _rows(self) -> AsyncGenerator[Row[Any], None]:
        if self._flags["temporal"] is None:
            return self._bulk.rows(self._sheet.prompts())
        from ..workers.temporal import Temporal

        temporal = await Temporal.connect(self._flags["temporal"])
        return self._bulk.on_workers(self._sheet.prompts(), functools.partial(temporal.run, "shard"))

    async def _write(self, output: OutputFile, rows: AsyncGenerator[Row[Any], None], finished: bool) -> Tally:
        job, sheet = self._job, self._sheet
        async with contextlib.aclosing(rows), output.writing(sheet.columns) as write:
            tally = await sheets.write_rows(rows, sheet, write, sheet.count)
            if output.path.exists() and await self._would_blank(tally):
                for line in tally.remarks:
                    common.remark(line)
                raise _Unwritten(f"this run got no new answer, so {output.path} is left as it was")

        def record(tx: Tx) -> None:
            jobs_status.wrote(tx, job.name, tally.answered)
            if finished:
                jobs_status.finish(tx, job.name)

        await job.store.write(record)
        return tally

    async def _would_blank(self, tally: Tally) -> bool:
        """Whether a run that paid for nothing would put blanks or errors where the output has answers."""
        if self._written is not None and tally.answered >= self._written:
            return False
        if not tally.answered:
            return bool(tally.failed) or not self._flags["force"]
        return bool(tally.failed) and not self._flags["force"] and await self._output_tokens() == self._tokens_before

    async def _output_tokens(self) -> int:
        charges = await self._job.store.read(lambda tx: spend.charges(tx, spend.Account(job=self._job.name)))
        return sum(charge.usage.output_tokens for charge in charges)

    async def _survey(self) -> Survey:
        sheet = self._sheet
        survey = await self._bulk.survey(prompt for prompt in sheet.prompts() if not sheet.skipped(prompt.key))
        survey.rows = sheet.count
        return survey

    async def _sample(self, count: int) -> int:
        job, sheet, cells = self._job, self._sheet, list[Json]()
        lines = sheets.picked([it.line for it in sheet.table.records() if not sheet.skipped(it)], count)
        rows = self._live.rows(prompt for prompt in sheet.prompts() if prompt.key.line in lines)
        tally = await sheets.write_rows(rows, sheet, cells.append, len(lines))
        sheets.say_copied(job)
        await self._write_sample(cells, tally)
        if job.shares and not self._output:  # The sample is the whole of this job.
            await job.store.write(lambda tx: jobs_status.finish(tx, job.name))
        survey, cost = await self._survey(), (await job.status()).cost
        if self._as_json:
            estimate = asdict(survey.estimate())
            common.say_json({"job": job.name, "sample": cells, "cost": cost.to_json(), "estimate": estimate})
        else:
            shown = [it for it in sheet.columns if it != sheet.error_column or tally.failed]
            common.say_table(
                [common.inert(it) for it in shown], ([_brief(row.get(it)) for it in shown] for row in cells)
            )
            for line in tally.remarks:
                common.remark(line)
            common.say(f"\n{counted(tally.rows, 'row')} sampled · {cost} for the job so far")
            _say_estimate(survey)
        return 1 if tally.failed else 0

    async def _write_sample(self, cells: list[Json], tally: Tally) -> None:
        if (output := self._output) is None:
            return
        if output.path.exists() and (self._written is None or self._written > tally.answered):
            return sheets.note(f"{output.path} is left as it was, since a sample never replaces more answers")
        async with output.writing(self._sheet.columns) as write:
            for row in cells:
                write(row)
        return await self._job.store.write(lambda tx: jobs_status.wrote(tx, self._job.name, tally.answered))


def _brief(value: object) -> str:
    text = " ".join(as_text(value).split())
    return text if len(text) <= MAX_SHOWN_CHARS else text[: MAX_SHOWN_CHARS - 1] + "…"


def _say_estimate(survey: Survey) -> None:
    estimate = survey.estimate()
    unfit = f", {estimate.unfit:,} that cannot be sent" if estimate.unfit else ""
    common.say(
        f"{estimate.rows:,} rows: {estimate.requests:,} to ask{unfit}; about {estimate.input_tokens:,} tokens in"
    )
    if estimate.likely is None or estimate.at_most is None:
        common.say("the model's price is unknown")
    elif estimate.requests:
        each = estimate.output_tokens // estimate.requests
        if survey.measured:
            basis = f"going by {counted(survey.measured, 'answer')}, of {each:,} tokens on average"
        else:
            basis = f"if a reply, with its thinking, is {each:,} tokens; --sample 20 measures that"
        common.say(f"about {dollars(estimate.likely)} {basis}")
        common.say(f"up to {dollars(estimate.at_most)} if every reply runs to --max-tokens")
