"""`lobes map`."""

import asyncio
import contextlib
import functools
import hashlib
import logging
import sys
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ..bulk import CONCURRENCY, Estimate, Row
from ..bulk.bulk import Bulk, cancel
from ..bulk.job import Job
from ..bulk.question import Question
from ..bulk.sheet import Sheet
from ..core.cost import NO_COST, dollars, totals
from ..errors import ConfigError, LimitError
from ..loop.inputs import read_briefs
from ..store import jobs, spend
from ..tables import check_writable, write_table
from . import common
from .settings import claude_for, shared_store, store_for

MAX_SHOWN_ERRORS = 5


@click.command()
@click.argument("input", type=common.FILE)
@click.option("--prompt", required=True, metavar="TEMPLATE", help="The question; {name} stands for a column's cell.")
@click.option("--out", required=True, type=common.FILE, help="The .csv, .tsv or .jsonl file to write.")
@common.schema_option
@click.option("--attach", multiple=True, metavar="TEMPLATE", help="A file for each row, such as '{path}'. Repeatable.")
@common.cite_option
@common.brief_option
@common.model_option
@common.max_tokens_option
@click.option("--batch", is_flag=True, help="Use Message Batches: half the price, and up to 24 hours.")
@click.option("--budget", metavar="DOLLARS", help="The most that the job may cost, over all its runs.")
@click.option("--concurrency", type=click.IntRange(min=1), default=CONCURRENCY, metavar="N", help="Most in flight.")
@click.option("--dry-run", is_flag=True, help="Estimate the bill, and ask nothing.")
@click.option("--no-wait", is_flag=True, help="With --batch: submit, and leave the rest to a later run.")
@click.option("--cancel", "cancels", is_flag=True, help="Stop the job and cancel its batches.")
@click.option("--erase", is_flag=True, help="Delete the job's stored answers.")
@click.option("--force", is_flag=True, help="Replace an --out that this job did not write.")
@click.option("--job", "name", metavar="NAME", help="What answers are stored under; by default, the path of --out.")
@common.store_option
@common.temporal_option
@click.option("--encoding", metavar="NAME", help="Of INPUT, if it is not UTF-8: cp1252, utf-16, ...")
@click.option("--sheet", metavar="NAME", help="The sheet of an xlsx INPUT.")
@common.json_option
def map(input: Path, prompt: str, out: Path, name: str | None, as_json: bool, **flags: Any) -> None:
    """Ask one question of each row of INPUT, a CSV, TSV, JSON Lines or xlsx file. The same command again resumes."""
    if sum(flags[action] for action in ("dry_run", "no_wait", "cancels", "erase")) > 1:
        raise click.UsageError("give only one of --dry-run, --no-wait, --cancel and --erase")
    if flags["no_wait"] and not flags["batch"]:
        raise click.UsageError("--no-wait needs --batch")
    temporal = flags["temporal"]
    if temporal is not None and flags["batch"]:
        raise click.UsageError("a --batch is run by the API, and needs no --temporal")
    claude = claude_for(flags["model"], flags["max_tokens"])
    store = store_for(flags["store"]) if temporal is None else shared_store(flags["store"])
    job = Job(str(out.resolve()) if name is None else name, store)
    if flags["cancels"] or flags["erase"]:
        asyncio.run(job.erase() if flags["erase"] else cancel(claude, job))
        common.remark("the job is erased" if flags["erase"] else "the job is stopped; its answers so far are kept")
        return
    schema = common.read_schema(flags["schema"])
    question: Question[Any] = Question(claude, read_briefs(common.read_briefs_option(flags["briefs"])), schema)
    bulk = Bulk(question, job.name, job.store, flags["batch"], flags["budget"], flags["concurrency"])
    sheet = Sheet(input, prompt, flags["attach"], schema, flags["encoding"], flags["sheet"], flags["cite"])
    for notice in sheet.notices:
        common.remark(f"note: {notice}")
    output = _Output(out, sheet, job, flags["force"])
    asyncio.run(output.check())
    with _logs_shown():
        if flags["dry_run"]:
            _say_estimate(asyncio.run(bulk.estimate(sheet.prompts())), as_json)
        elif flags["no_wait"] and (waiting := asyncio.run(bulk.submit(sheet.prompts()))):
            common.remark(f"{waiting:,} requests are under way: run the same command again to collect them")
            if as_json:
                common.say_json({"job": job.name, "waiting": waiting})
        elif asyncio.run(_run(bulk, sheet, output, job, as_json, temporal)):
            raise SystemExit(1)


class _Output:
    def __init__(self, path: Path, sheet: Sheet, job: Job, force: bool) -> None:
        self.path = path
        self.failed = 0
        self.errors: list[str] = []
        """The first few."""
        self._sheet, self._job, self._force = sheet, job, force

    async def check(self) -> None:
        check_writable(self.path)
        if self._force or not self.path.exists():
            return
        if self.path.samefile(self._sheet.table.path):
            raise ConfigError(f"--out {self.path} is the input: choose another name, or pass --force")
        with self.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        if not await self._job.store.read(lambda tx: jobs.is_output(tx, self._job.name, digest)):
            raise ConfigError(
                f"{self.path} was not written by this job, or has been edited since: move it, or pass --force"
            )

    async def write(self, rows: AsyncGenerator[Row[Any], None]) -> None:
        sheet, job = self._sheet, self._job
        self.failed, self.errors = 0, []
        async with contextlib.aclosing(rows):
            with write_table(self.path, sheet.columns) as writer, _progress(sheet.count) as advance:
                async for row in rows:
                    writer.write(cells := sheet.cells(row))
                    advance(row)
                    self.failed += row.error is not None
                    if row.error and len(self.errors) < MAX_SHOWN_ERRORS:
                        self.errors.append(f"{sheet.table.where(row.key.line)}: {cells[sheet.error_column]}")
                await self.check()  # Hours may have passed.
                digest = writer.digest()
                await job.store.write(lambda tx: jobs.add_output(tx, job.name, digest))


async def _run(bulk: Bulk[Any], sheet: Sheet, output: _Output, job: Job, as_json: bool, temporal: str | None) -> int:
    """Returns how many rows failed."""
    if temporal is None:
        rows = bulk.rows(sheet.prompts())
    else:
        from ..workers.temporal import Temporal

        rows = bulk.on_workers(sheet.prompts(), functools.partial((await Temporal.connect(temporal)).run, "shard"))
    try:
        await output.write(rows)
    except LimitError as error:
        common.remark(f"lobes: {error}")
        await output.write(bulk.stored(sheet.prompts(), LimitError("not asked: over the budget", limit=error.limit)))
    _, cost = totals(await job.store.read(lambda tx: spend.charges(tx, spend.Account(job=job.name))))
    for line in output.errors:
        common.remark(line)
    failures = f", of which {output.failed:,} failed (run it again to retry them)" if output.failed else ""
    common.remark(f"wrote {sheet.count:,} rows to {output.path}{failures} · {cost} for the job")
    if as_json:
        common.say_json({"job": job.name, "rows": sheet.count, "failed": output.failed, "cost": cost.to_json()})
    return output.failed


def _say_estimate(estimate: Estimate, as_json: bool) -> None:
    if as_json:
        return common.say_json(asdict(estimate))
    unfit = f", {estimate.unfit:,} that cannot be sent" if estimate.unfit else ""
    common.say(
        f"{estimate.rows:,} rows: {estimate.requests:,} to ask{unfit}; about {estimate.input_tokens:,} tokens in"
    )
    if estimate.likely is None or estimate.at_most is None:
        common.say("the model's price is unknown")
    elif estimate.requests:
        each = estimate.output_tokens // estimate.requests
        common.say(f"about {dollars(estimate.likely)} if a reply, with its thinking, is {each:,} tokens")
        common.say(f"up to {dollars(estimate.at_most)} if every reply runs to --max-tokens")
    return None


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[Row[Any]], None]]:
    if not sys.stderr.isatty():
        yield lambda row: None
        return
    from rich import progress as bars
    from rich.console import Console

    class Rate(bars.ProgressColumn):
        def render(self, task: bars.Task) -> str:
            return f"{task.speed or 0:,.1f} rows/s"

    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), Rate(), bars.TimeRemainingColumn(), "{task.fields[cost]}")
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total, cost=(cost := NO_COST))

        def advance(row: Row[Any]) -> None:
            nonlocal cost
            cost += getattr(row.result or row.error, "cost", NO_COST)
            bar.update(task, advance=1, cost=cost)

        yield advance


@contextlib.contextmanager
def _logs_shown() -> Iterator[None]:
    class Remarks(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            common.remark(record.getMessage())

    log = logging.getLogger("lobes.bulk")
    log.addHandler(handler := Remarks())
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
