"""What `map`, `eval` and `jobs` share: their options, the command that a job remembers, and its output file."""

import asyncio
import contextlib
import hashlib
import logging
import os
import shlex
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import click

from .._util.files import guess_text, read_bytes
from .._util.jsonio import Json, decode, encode
from ..bulk import CONCURRENCY, Row, progress
from ..bulk.job import Job
from ..bulk.question import Question
from ..bulk.sheet import Sheet
from ..errors import ConfigError
from ..store import jobs
from ..tables import Table, check_writable, write_table
from . import common
from .settings import claude_for

F = TypeVar("F", bound=Callable[..., Any])

MAX_SHOWN_ERRORS = 5
WAITING = 3
"""The exit code while batches are under way."""

_OPTIONS = (
    click.argument("inputs", metavar="INPUT", nargs=-1, required=True),
    common.schema_option,
    click.option("--attach", multiple=True, metavar="TEMPLATE", help="A file for each row, as '{path}'. Repeatable."),
    common.brief_option,
    common.effort_option,
    common.max_tokens_option,
    click.option("--sample", type=click.IntRange(min=1), metavar="N", help="Ask only so many rows, picked at random."),
    click.option("--dry-run", is_flag=True, help="Estimate the bill, and ask nothing."),
    click.option("--batch", is_flag=True, help="Use Message Batches: half the price, and up to 24 hours."),
    click.option("--no-wait", is_flag=True, help="With --batch: submit, and exit with 3 until a run finds all done."),
    click.option("--budget", metavar="DOLLARS", help="The most that the job may cost, over all its runs."),
    click.option("--concurrency", type=click.IntRange(min=1), default=CONCURRENCY, metavar="N", help="Most in flight."),
    click.option("--force", is_flag=True, help="Replace an --out that this job did not write."),
    click.option("--job", "name", metavar="NAME", help="Name the job. A named job shares no answers with others."),
    common.store_option,
    click.option("--encoding", metavar="NAME", help="Of INPUT, if the guess is wrong: cp1252, shift_jis, ..."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    common.json_option,
)


def job_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def checked_input(flags: dict[str, Any]) -> str:
    """The input, once the options that `map` and `eval` share have been checked."""
    if len(flags["inputs"]) > 1:
        raise click.UsageError("give one INPUT. For many files, name their folder or put the glob in quotes: '*.pdf'")
    if flags["no_wait"] and not flags["batch"]:
        raise click.UsageError("--no-wait needs --batch")
    return str(flags["inputs"][0])


def job_about(kind: str, input: str) -> str:
    """The name of an unnamed job that has no output to be called after."""
    return f"{kind} of {'standard input' if input == '-' else Path(input).resolve()}"


def read_template(path: Path) -> str:
    return guess_text(read_bytes(path), str(path), note).strip()


def note(text: str) -> None:
    common.remark(f"note: {text}")


def own_files(job: Job, flags: dict[str, Any], *paths: Path | None) -> list[Path]:
    """Those that must not become rows when the input is their folder."""
    store = [Path(f"{job.store.path}{suffix}") for suffix in ("", "-wal", "-shm")] if job.store.path else []
    named = [Path(it) for it in (flags["schema"], *flags["briefs"]) if it and os.path.exists(it)]
    briefs = [file for it in named if it.is_dir() for file in it.rglob("*")]
    return [*store, *named, *briefs, *filter(None, paths)]


def picked(lines: Sequence[int], count: int) -> set[int]:
    """A random choice of rows. It is the same on each run, and a larger one holds the smaller."""
    return set(sorted(lines, key=lambda line: hashlib.sha256(b"%d" % line).digest())[:count])


@dataclass
class Command:
    """How `lobes map` makes requests of its input. A job keeps it, so that its rows can be exported by its name."""

    folder: str
    input: str
    exclude: list[str]
    prompt: str
    attach: list[str]
    schema: Json | None
    system: str
    model: str
    effort: str | None
    max_tokens: int
    encoding: str | None
    sheet: str | None
    cite: bool
    explode: str | None

    def dumps(self) -> bytes:
        return encode(asdict(self))

    @classmethod
    def loads(cls, data: bytes) -> Self:
        return cls(**decode(data))

    def question(self) -> Question[Any]:
        output: Any = str if self.schema is None else self.schema
        return Question(claude_for(self.model, self.max_tokens, effort=self.effort), self.system, output)

    def read(self) -> Sheet:
        options = (self.attach, str if self.schema is None else self.schema, self.encoding, self.sheet, self.cite)
        sheet = Sheet(self.input, self.prompt, *options, explode=self.explode, exclude=map(Path, self.exclude))
        for notice in sheet.notices:
            note(notice)
        return sheet


class Tally:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self.rows = self.answered = self.failed = self.skipped = 0
        self.written = 0
        """More than `rows` if their lists become rows."""
        self.remarks: list[str] = []
        """About the first few rows that failed, and the first few that were skipped."""

    def add(self, row: Row[Any]) -> None:
        self.rows += 1
        if row.result:
            self.answered += 1
            return
        failed, sheet = self._sheet.failed(row), self._sheet
        self.failed, self.skipped = self.failed + failed, self.skipped + (not failed)
        if (self.failed if failed else self.skipped) <= MAX_SHOWN_ERRORS:
            self.remarks.append(f"{sheet.table.where(row.key.line)}: {sheet.cells(row)[sheet.error_column]}")


class OutputFile:
    """A file that is replaced only if this job wrote it, and nobody has edited it since."""

    def __init__(self, path: Path, input: Table | None, job: Job, force: bool) -> None:
        self.path, self._input, self._job, self._force = path, input, job, force

    async def check(self) -> None:
        check_writable(self.path)
        if self._force or not self.path.exists():
            return
        if self._input and self._input.reads(self.path):
            raise ConfigError(f"--out {self.path} is the input: choose another name, or pass --force")
        with self.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        if not await self._job.store.read(lambda tx: jobs.is_output(tx, self._job.name, digest)):
            raise ConfigError(
                f"{self.path} was not written by this job, or has been edited since: move it, or pass --force"
            )

    @contextlib.asynccontextmanager
    async def writing(self, columns: Sequence[str]) -> AsyncGenerator[Callable[[Json], object], None]:
        with write_table(self.path, columns) as writer:
            yield writer.write
            await self.check()  # Hours may have passed.
            digest = writer.digest()
            await self._job.store.write(lambda tx: jobs.add_output(tx, self._job.name, digest))
        for notice in writer.notices:
            note(notice)


async def write_rows(
    rows: AsyncGenerator[Row[Any], None], sheet: Sheet, write: Callable[[Json], object], total: int
) -> Tally:
    tally = Tally(sheet)
    async with contextlib.aclosing(rows):
        with progress.in_terminal(total) as advance:
            async for row in rows:
                for cells in sheet.rows(row):
                    write(cells)
                    tally.written += 1
                tally.add(row)
                advance(row)
    return tally


def say_copied(job: Job) -> None:
    for partner, count in (+job.copied).items():
        note(f"reusing {counted(count, 'answer')} of the job {partner!r}, at no cost. To ask afresh, name a new --job")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say_waiting(job: Job, waiting: int, as_json: bool) -> None:
    common.remark(f"{counted(waiting, 'request')} under way: run the same command again to collect them")
    if as_json:
        common.say_json({"job": job.name, "waiting": waiting})


@contextlib.contextmanager
def reporting(job: Job, rows: int) -> Iterator[None]:
    """Shows the job's log, and after Ctrl-C says where the job stands."""

    class Remarks(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            common.remark(record.getMessage())

    log = logging.getLogger("lobes.bulk")
    log.addHandler(handler := Remarks())
    log.setLevel(logging.INFO)
    try:
        yield
    except KeyboardInterrupt:
        status = asyncio.run(job.status())
        stored = f"{counted(status.answers, 'answer')} stored, and {counted(rows, 'row')} in its input"
        common.remark(f"stopped: the job has {stored} · {status.cost} so far. The same command resumes it")
        if status.waiting:
            cancel = f"lobes jobs cancel {shlex.quote(job.name)}"
            common.remark(f"its batches of {counted(status.waiting, 'request')} go on, and are billed: {cancel}")
        raise
    finally:
        log.removeHandler(handler)
