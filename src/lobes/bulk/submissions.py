"""A job's batches: creating them so that none is paid for twice, and bringing their results into the store."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from .._util.jsonio import Json
from ..core.cost import ZERO
from ..core.log import check_blocks, is_final
from ..errors import APIError, LobesError, NotFoundError
from ..loop import Ledger
from ..store import jobs
from ..wire import Claude
from ..wire.dialects import normalise
from ..wire.failures import failure, stops_all_requests
from ..wire.source import terms_for
from .api import BatchApi
from .job import Job
from .tape import cut_line, error_line, message_line, priced

FIRST_POLL_SECONDS = 0.25
MAX_POLL_SECONDS = 60
QUEUE_PATIENCE = 10
"""How many looks at its own batches a job takes before it tries a full queue again."""
UNSEEN_SECONDS = 60
"""For this long after its creation, a batch may be unknown to the other endpoints."""
CLOCK_SKEW_SECONDS = 3600
RESULTS_PER_WRITE = 1000

log = logging.getLogger("lobes.bulk")


class Asked(NamedTuple):
    """One request of a batch."""

    digest: bytes
    body: bytes
    reserved: Decimal
    lowered: int
    """Its `max_tokens`, if that is lower than the job's own, and otherwise 0."""


def new_id() -> int:
    return int.from_bytes(os.urandom(7)) + 1


def custom_id(submission: int, digest: bytes, lowered: int = 0) -> str:
    return f"{submission:x}-{digest.hex()}" + (f"_{lowered:x}" if lowered else "")


class Submissions:
    def __init__(self, claude: Claude, job: Job, ledger: Ledger) -> None:
        self._claude, self._job, self._ledger = claude, job, ledger
        self._api = BatchApi(claude)
        self._strangers: set[str] = set()
        self._stop: LobesError | None = None

    async def create(self, rows: list[Asked], betas: Sequence[str]) -> None:
        """Submit the rows, as one batch if the API's queue has room, and otherwise as room is made."""
        pause, size, warned = FIRST_POLL_SECONDS, len(rows), False
        while rows:
            try:
                await self._create(rows[:size], betas)
            except APIError as error:
                if not _must_wait(error):
                    raise
                if not warned:
                    log.warning("the API takes no more batches just now, so the job waits for room: %s", error)
                warned, own = True, len(await self._job.submissions())
                if not own and _names_queue(error):  # Others hold the queue, or it is small. Fewer rows may fit.
                    size = max(1, min(size, len(rows)) // 2)
                await self._wait_for_room(own, pause)
                pause = min(pause * 2, MAX_POLL_SECONDS)
            else:
                rows, size, pause = rows[size:], size * 2, FIRST_POLL_SECONDS

    async def _wait_for_room(self, own: int, pause: float) -> None:
        """A refused body is large, so it goes again only once one of the job's `own` has ended, or much later."""
        for _ in range(QUEUE_PATIENCE if own else 1):
            await asyncio.sleep(pause)
            if (left := await self._look_if_possible()) is not None and len(left) < own:
                return

    async def _create(self, rows: list[Asked], betas: Sequence[str]) -> None:
        job, id, digests = self._job, new_id(), [row.digest for row in rows]
        reserved, body = sum((row.reserved for row in rows), ZERO), _body(id, rows)
        await self._api.since(time.time())  # So that a bad key or a dead network leaves nothing in doubt.
        await job.write(lambda tx: jobs.intend(tx, job.name, id, digests, reserved))
        try:
            batch = await self._api.retrying(lambda: self._api.create(body, betas), _made_nothing)
        except APIError as error:
            if _made_nothing(error):
                await job.write(lambda tx: jobs.close(tx, job.name, id), shield=True)
                raise
            log.warning("no word came of a batch's creation (%s); looking for it", error)
        else:
            # Without the claim's check: whoever has the job now needs this id.
            await job.store.write(lambda tx: jobs.confirm(tx, job.name, id, batch), shield=True)
            log.info("submitted %s (requests: %s)", batch, f"{len(digests):,}")

    async def look(self) -> list[jobs.Submission]:
        """Collect the batches that have ended, and return the rest."""
        waiting = [it for it in await self._job.submissions() if not await self._collected(it)]
        if stop := self._stop:
            self._stop = None
            raise stop
        return waiting

    async def wait(self) -> None:
        pause = FIRST_POLL_SECONDS
        while await self._look_if_possible() != []:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, MAX_POLL_SECONDS)

    async def _look_if_possible(self) -> list[jobs.Submission] | None:
        try:
            return await self.look()
        except APIError as error:
            if not error.retryable:
                raise
            log.warning("cannot look at the batches just now, and will try again: %s", error)
            return None

    async def cancel(self) -> None:
        """Keeps the answers that were done, and forgets a submission of which the API knows nothing."""
        asked: set[int] = set()
        pause = FIRST_POLL_SECONDS
        while submissions := await self._job.submissions():
            for it in submissions:
                if it.batch and it.id not in asked:
                    try:
                        await self._api.cancel(it.batch)
                        asked.add(it.id)
                    except APIError as error:
                        if error.status != 404:
                            raise
            for it in submissions:
                try:
                    if not await self._collected(it) and not it.batch:
                        raise LobesError(
                            f"a batch of {it.size:,} requests that is under way may be this job's, but only its results"
                            " can tell: wait for it, or cancel it in the Claude Console"
                        )
                except NotFoundError:
                    await self._close(it)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, MAX_POLL_SECONDS)

    async def _collected(self, submission: jobs.Submission) -> bool:
        batch = submission.batch or await self._identify(submission)
        try:
            if not batch or not await self._api.has_ended(batch):
                return False
            await self._api.retrying(lambda: self._collect(submission, batch))
        except APIError as error:
            if error.status != 404:
                raise
            if time.time() < submission.created / 1000 + UNSEEN_SECONDS:
                return False
            raise NotFoundError(
                f"the API does not have {batch} ({error}): its results are over 29 days old, or the key is another "
                "workspace's. To ask its rows again, cancel the job and run it again"
            ) from None
        await self._close(submission)
        return True

    async def _identify(self, submission: jobs.Submission) -> str | None:
        """The id of a batch whose creation was not confirmed. Only its results prove whose it is."""
        job, undecided = self._job, False
        for batch in await self._api.since(submission.created / 1000 - CLOCK_SKEW_SECONDS):
            id: str = batch["id"]
            if sum(batch["request_counts"].values()) != submission.size or f"{submission.id} {id}" in self._strangers:
                continue
            if batch["processing_status"] != "ended":
                undecided = True
                continue
            async with contextlib.aclosing(self._api.results(id)) as results:
                first: Json = await anext(results, {})
            if str(first.get("custom_id")).startswith(custom_id(submission.id, b"")):
                await job.write(lambda tx: jobs.confirm(tx, job.name, submission.id, id))  # noqa: B023
                return id
            self._strangers.add(f"{submission.id} {id}")
        if undecided:
            return None
        raise NotFoundError(
            f"a submission of {submission.size:,} requests was interrupted, and no listed batch matches it. It may yet "
            "appear, so it was not sent again. Run the job again in a minute; if this stays, cancel the job and run it"
        )

    async def _collect(self, submission: jobs.Submission, batch: str) -> None:
        job, prefix, group = self._job, custom_id(submission.id, b""), list[jobs.NewResponses]()

        async def flush() -> None:
            charges = await job.write(lambda tx: jobs.collect(tx, job.name, submission.id, group))
            self._ledger.record(charges, booked=True)
            group.clear()

        async with contextlib.aclosing(self._api.results(batch)) as results:
            async for line in results:
                if (id := str(line.get("custom_id"))).startswith(prefix):
                    digest, _, lowered = id.removeprefix(prefix).partition("_")
                    group.append(self._landed(bytes.fromhex(digest), int(lowered or "0", 16), line["result"], batch))
                if len(group) >= RESULTS_PER_WRITE:
                    await flush()
        await flush()
        if lacking := await job.store.read(lambda tx: jobs.awaited(tx, job.name, submission.id)):
            raise APIError(f"the results of {batch} lack {lacking:,} rows", retryable=True)
        log.info("%s has ended", batch)

    def _landed(self, digest: bytes, lowered: int, result: Json, batch: str) -> jobs.NewResponses:
        match result["type"]:
            case "succeeded":
                message = result["message"]
                claude = next((it for it in self._claude.chain if it.model.id == message.get("model")), self._claude)
                charges = priced(message, claude.model.id, terms_for(claude, self._api.sdk, batch=True))
                if lowered and message.get("stop_reason") == "max_tokens":
                    return jobs.NewResponses(digest, cut_line(lowered, charges), charges)
                try:
                    normalise(message)
                    check_blocks(message["content"])
                except (ValueError, LookupError, TypeError):
                    malformed = APIError("the reply is malformed", retryable=True)
                    return jobs.NewResponses(digest, error_line(malformed, charges, batch=True), charges)
                state = jobs.ANSWERED if is_final(message) else jobs.UNANSWERED
                return jobs.NewResponses(digest, message_line(message, batch=True), charges, state)
            case "canceled":
                self._stop = LobesError(f"{batch} was cancelled: run the job again to ask the rows that it left")
                return jobs.NewResponses(digest, b"")
            case "errored":
                error = failure(200, {}, result["error"], self._api.sdk.secrets)
            case other:
                error = APIError(f"the batch ended without an answer ({other})", retryable=other == "expired")
        if stops_all_requests(error):
            self._stop = error
            return jobs.NewResponses(digest, b"")
        return jobs.NewResponses(digest, error_line(error, batch=True))

    async def _close(self, submission: jobs.Submission) -> None:
        await self._job.write(lambda tx: jobs.close(tx, self._job.name, submission.id))


def _body(id: int, rows: list[Asked]) -> bytes:
    parts = [b'{"requests":[']
    for row in rows:
        parts += b'{"custom_id":"%b","params":' % custom_id(id, row.digest, row.lowered).encode(), row.body, b"},"
    parts[-1] = b"}]}"
    return b"".join(parts)


def _must_wait(error: APIError) -> bool:
    """The wording of a full queue is not documented, so any rate limit counts, and any refusal that names a queue."""
    full = (error.status == 429 and error.retryable) or (error.status in (400, 409, 413) and _names_queue(error))
    return full and not stops_all_requests(error)


def _names_queue(error: APIError) -> bool:
    return "queue" in str(error).lower()


def _made_nothing(error: APIError) -> bool:
    """Whether the API has said that it refused the creation. After any other failure the batch may exist."""
    return error.status is not None and (error.status == 529 or (error.status < 500 and error.status != 408))
