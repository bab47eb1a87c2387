"""`lobes jobs`."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from pathlib import Path

import click

from .._util.jsonio import Json
from ..bulk import bulk
from ..bulk.job import Job
from ..bulk.tape import final_message
from ..errors import ConfigError, LobesError, NotFoundError
from ..store import jobs as stored
from ..store import jobs_status
from ..tables.cells import as_json as json_text
from ..tables.folder import expand
from . import common, sheets
from .settings import claude_for, existing_store
from .sheets import Command, OutputFile, counted

_NUMBERS = ("answers", "failed", "waiting", "cost")

name_argument = click.argument("name")


@click.group()
def jobs() -> None:
    """List, export, cancel and erase bulk jobs. An unnamed job goes by the name of its output, or else of its input."""


@jobs.command("list")
@common.store_option
@common.json_option
def list_jobs(store: str | None, as_json: bool) -> None:
    """List the store's jobs."""
    opened = existing_store(store)
    found = asyncio.run(opened.read(lambda tx: [jobs_status.status(tx, name) for name in jobs_status.names(tx)]))
    if as_json:
        return common.say_json([_as_json(it) for it in found])
    if not found:
        return common.remark(f"There are no jobs in {opened.name}.")
    rows = [
        (it.name, it.state, f"{it.answers:,}", f"{it.failed:,}", f"{it.waiting:,}", it.cost, _started(it))
        for it in found
    ]
    return common.say_table(("job", "state", *_NUMBERS, "last run"), rows, right=_NUMBERS)


@jobs.command()
@name_argument
@common.store_option
@common.json_option
def status(name: str, store: str | None, as_json: bool) -> None:
    """Show where a job stands, without a request."""
    found = asyncio.run(_job(name, store).status())
    if as_json:
        return common.say_json(_as_json(found))
    common.say(f"{found.name}: {found.state}")
    common.say(f"{counted(found.answers, 'answer')} stored, {found.failed:,} failed · {found.cost}")
    if found.last_run:
        common.say(f"last run {_started(found)}, on {counted(found.last_run.input_rows, 'row')}")
    if found.waiting:
        common.say(f"{counted(found.waiting, 'request')} in batches, which the job's next run or export collects")
    return None


@jobs.command()
@name_argument
@click.option("--out", type=common.FILE, help="The file to write. By default, JSON Lines go to standard output.")
@click.option("--force", is_flag=True, help="Replace an --out that this job did not write.")
@common.store_option
def export(name: str, out: Path | None, force: bool, store: str | None) -> None:
    """Write a job's answers so far, and ask nothing. A job of `lobes map` gets its input's columns too."""
    asyncio.run(_export(_job(name, store), out and out.absolute(), force))


@jobs.command()
@name_argument
@common.store_option
def cancel(name: str, store: str | None) -> None:
    """Stop a job, in any process, and cancel its batches. The answers so far are kept."""
    asyncio.run(bulk.cancel(claude_for(), _job(name, store)))
    common.remark("the job is stopped; its answers so far are kept")


@jobs.command()
@name_argument
@common.store_option
def erase(name: str, store: str | None) -> None:
    """Delete a job's answers, and other jobs' copies of them."""
    asyncio.run(_job(name, store).erase())
    common.remark("the job is erased")


def _job(name: str, store: str | None) -> Job:
    opened = existing_store(store)
    for job in (Job(name, opened), Job(str(Path(name).resolve()), opened)):
        if asyncio.run(job.exists()):
            return job
    trials = [Job(sheets.job_about(kind, name), opened) for kind in ("sample", "eval")]
    if len(trials := [job for job in trials if asyncio.run(job.exists())]) > 1:
        raise ConfigError(f"{name} has two jobs: name {trials[0].name!r} or {trials[1].name!r}")
    if trials:
        return trials[0]
    raise NotFoundError(f"there is no job {name!r} in {opened.name}: `lobes jobs list` shows them")


def _as_json(status: jobs_status.Status) -> Json:
    counts = {name: getattr(status, name) for name in ("state", "answers", "failed", "waiting")}
    rows = status.last_run and status.last_run.input_rows
    return {"job": status.name, **counts, "rows": rows, "cost": status.cost.to_json(), "last_run": _started(status)}


def _started(status: jobs_status.Status) -> str | None:
    run = status.last_run
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(run.started // 1000)) if run else None


async def _export(job: Job, out: Path | None, force: bool) -> None:
    await bulk.collect(claude_for(), job)
    last_run = (await job.status()).last_run
    data = jobs_status.command_of(last_run) if last_run else b""
    command = Command.loads(data) if data else None
    if command and command.input != "-" and _has_input(command):
        return await _export_rows(job, command, out, force)
    if command:
        sheets.note("the job's input is not where it was, so these are the replies alone")
    if out and out.exists() and not force:  # It may be the job's own output, which has the rows too.
        raise ConfigError(f"{out} exists: move it, or pass --force")
    return await _export_replies(job, OutputFile(out, None, job, True) if out else None)


def _has_input(command: Command) -> bool:
    source = Path(command.folder, command.input)
    return Path(command.folder).is_dir() and (source.exists() or bool(expand(source)[1]))


async def _export_rows(job: Job, command: Command, out: Path | None, force: bool) -> None:
    if out:
        command.exclude.append(str(out))
    question = command.question()
    with contextlib.chdir(command.folder):  # The input and its attachments may be relative paths.
        sheet = command.read()
        output = OutputFile(out, sheet.table, job, force) if out else None
        rows = bulk.Bulk(question, job, False, row_costs=False).stored(sheet.prompts(), LobesError("not asked yet"))
        async with _writing(output, sheet.columns) as write:
            tally = await sheets.write_rows(rows, sheet, write, sheet.count)
            if output and output.path.exists() and not tally.answered:
                raise LobesError(f"the job has no answer to these rows, so {output.path} is left as it was")
    common.remark(f"exported {counted(tally.rows, 'row')}, of which {tally.answered:,} have answers")


async def _export_replies(job: Job, output: OutputFile | None) -> None:
    """The store has each row's replies under a hash of its request, and neither its prompt nor its key.

    They are not validated here, so a reply that was cut or refused is left out."""
    count, digest = 0, b""
    async with _writing(output, ["request", "model", "reply"]) as write:
        while page := await job.store.read(lambda tx: stored.page(tx, job.name, digest)):  # noqa: B023
            for digest, tape in page:
                if message := final_message(tape):
                    text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
                    write({"request": digest.hex(), "model": message.get("model"), "reply": text})
                    count += 1
    common.remark(f"exported {count:,} replies")


@contextlib.asynccontextmanager
async def _writing(output: OutputFile | None, columns: Sequence[str]) -> AsyncGenerator[Callable[[Json], object], None]:
    if output is None:
        yield lambda row: common.say(json_text(row))
        return
    await output.check()
    async with output.writing(columns) as write:
        yield write
