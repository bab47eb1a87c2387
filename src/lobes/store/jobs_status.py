"""Where each bulk job stands, and the command that last ran it."""

from typing import NamedTuple

from ..core.cost import Cost, totals
from . import jobs, spend
from .checksum import checksummed, verified
from .claims import is_held
from .tx import Tx


class LastRun(NamedTuple):
    started: int
    input_rows: int
    finished: bool
    written: int | None
    """The answers in the job's latest output."""
    command: bytes


class Status(NamedTuple):
    name: str
    running: bool
    answers: int
    """To any prompt that the job has asked. Equal rows have one."""
    failed: int
    waiting: int
    """Requests in batches."""
    cost: Cost
    last_run: LastRun | None
    """Only the command records its runs."""

    @property
    def state(self) -> str:
        if self.running:
            return "running"
        if self.waiting:
            return "waiting"
        if self.last_run is None:
            return "idle"
        return "finished" if self.last_run.finished else "stopped"


def names(tx: Tx) -> list[str]:
    query = " UNION ".join(f"SELECT DISTINCT job FROM {table}" for table in jobs.TABLES)
    return sorted(name for (name,) in tx.all(query))


def status(tx: Tx, job: str) -> Status:
    query = "SELECT failed, COUNT(*) FROM job_rows WHERE job = ? AND sent = 0 AND length(tape) > ? GROUP BY failed"
    counts = {failed: count for failed, count in tx.all(query, job, len(checksummed(b"")))}  # noqa: C416
    waiting = sum(it.size for it in jobs.submissions(tx, job))
    _, cost = totals(spend.charges(tx, spend.Account(job=job)))
    answers = counts.pop(jobs.ANSWERED, 0)
    return Status(job, is_held(tx, "job", job), answers, sum(counts.values()), waiting, cost, last_run(tx, job))


def last_run(tx: Tx, job: str) -> LastRun | None:
    row = tx.one("SELECT started, input_rows, finished, written, command FROM job_commands WHERE job = ?", job)
    if row is None:
        return None
    started, input_rows, finished, written, command = row
    return LastRun(started, input_rows, bool(finished), None if written < 0 else written, command)


def command_of(run: LastRun) -> bytes:
    return verified(run.command, "the job's command")


def start(tx: Tx, job: str, input_rows: int, command: bytes) -> None:
    upsert = (
        "INSERT INTO job_commands VALUES (?, ?, ?, 0, -1, ?) ON CONFLICT (job) DO UPDATE SET "
        "started = excluded.started, input_rows = excluded.input_rows, finished = 0, command = excluded.command"
    )
    tx.run(upsert, job, tx.now, input_rows, checksummed(command))


def finish(tx: Tx, job: str) -> None:
    tx.run("UPDATE job_commands SET finished = 1 WHERE job = ?", job)


def wrote(tx: Tx, job: str, answers: int) -> None:
    tx.run("UPDATE job_commands SET written = ? WHERE job = ?", answers, job)
