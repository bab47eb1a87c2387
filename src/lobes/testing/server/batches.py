"""Message Batches. The same rules and the same script answer each row."""

import asyncio
import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from .api import Api
from .grammar import BATCH, check_shape
from .limits import timestamp
from .script import Failure, Json, Rejection, Request, invalid, new_id

DAY = 86_400
OUTCOMES = ("succeeded", "errored", "canceled", "expired")


@dataclass
class Batch:
    id: str
    rows: list[Request]
    created: float
    delay: float
    hidden_reads: int
    cancelled: float | None = None
    ended: float | None = None
    results: list[Json] = field(default_factory=list)

    def describe(self, origin: str) -> Json:
        counts = Counter(row["result"]["type"] for row in self.results)
        return {
            "id": self.id,
            "type": "message_batch",
            "processing_status": "ended" if self.ended else "canceling" if self.cancelled else "in_progress",
            "request_counts": {"processing": len(self.rows)} | {outcome: counts[outcome] for outcome in OUTCOMES},
            "created_at": timestamp(self.created),
            "expires_at": timestamp(self.created + DAY),
            "ended_at": self.ended and timestamp(self.ended),
            "cancel_initiated_at": self.cancelled and timestamp(self.cancelled),
            "archived_at": None,
            "results_url": self.ended and f"{origin}/v1/messages/batches/{self.id}/results",
        }


class BatchQueue:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.batches: dict[str, Batch] = {}

    def create(self, body: Json, headers: Mapping[str, str]) -> Batch:
        check_shape(BATCH, body)
        [(commonest, count)] = Counter(row["custom_id"] for row in body["requests"]).most_common(1)
        if count > 1:
            raise invalid(f"requests: `custom_id`s must be unique within a batch. Duplicate found: {commonest}")
        rows = [Request(row["params"], headers, row["custom_id"]) for row in body["requests"]]
        options = self.api.settings.batching
        queued = len(rows) + sum(len(batch.rows) for batch in self.newest_first())
        if queued > options.queue_limit:
            raise Failure(429, f"This would put {queued} requests in the queue, which holds {options.queue_limit}.")
        batch = Batch(new_id("msgbatch"), rows, self.api.now(), options.delay, options.hidden_reads)
        self.batches[batch.id] = batch
        # A batch is billed even if nobody comes back for it.
        asyncio.get_running_loop().call_later(batch.delay, self._end, batch)
        return batch

    def get(self, id: str) -> Batch:
        batch = self.batches.get(id)
        if batch and batch.hidden_reads:
            batch.hidden_reads -= 1
        elif batch:
            return self._caught_up(batch)
        raise Rejection(404, f"message batch {id} not found")

    def newest_first(self) -> list[Batch]:
        return [self._caught_up(batch) for batch in reversed(self.batches.values())]

    def cancel(self, id: str) -> Batch:
        batch = self.get(id)
        if batch.ended:
            raise invalid(f"Batch {id} cannot be canceled because it has already finished processing.")
        batch.cancelled = self.api.now()
        return batch

    def results(self, id: str) -> list[Json]:
        batch = self.get(id)
        if not batch.ended:
            raise invalid(f"Batch {id} is still processing, and has no results yet.")
        if self.api.now() > batch.created + 29 * DAY:
            raise Rejection(404, f"The results of batch {id} are no longer available.")
        return batch.results

    def _caught_up(self, batch: Batch) -> Batch:
        if batch.cancelled or self.api.now() >= batch.created + batch.delay:
            self._end(batch)
        return batch

    def _end(self, batch: Batch) -> None:
        """Rows are done evenly over the batch's delay, so a cancelled batch may hold some answers."""
        if batch.ended:
            return
        done = len(batch.rows) * ((batch.cancelled - batch.created) / batch.delay if batch.cancelled else 1)
        for count, row in enumerate(batch.rows, 1):
            result = self._result(row) if count <= done else {"type": "canceled"}
            batch.results.append({"custom_id": row.custom_id, "result": result})
        random.Random(0).shuffle(batch.results)
        batch.rows, batch.ended = [], self.api.now()

    def _result(self, row: Request) -> Json:
        expire = self.api.settings.batching.expire
        if expire is not None and row.matches(expire):
            return {"type": "expired"}
        try:
            answer = self.api.answer(row)
        except Failure as failure:
            return {"type": "errored", "error": failure.body() | {"request_id": None}}
        self.api.begin(row, answer)
        return {"type": "succeeded", "message": answer.message}
