"""A row's tape: the API's responses so far, one JSON line each.

The ordinary loop runs on it, and goes to the API only past its end. So a stored answer is validated as a new one is,
and a batch gets the loop's re-asks, retries and fallback: the request at which the tape ends goes into the next batch.
"""

from collections.abc import Sequence

from .._util.jsonio import Json, decode, encode
from ..core.cost import Charge
from ..core.log import drop_odd_fields, is_final
from ..core.models.pricing import Terms, charges_for
from ..errors import APIError
from ..wire import Attempt, Send
from ..wire.failures import stops_all_requests


class Unanswered(Exception):
    """The tape has ended, and nothing may be sent."""

    def __init__(self, attempt: Attempt, cut_at: int) -> None:
        self.attempt, self.cut_at = attempt, cut_at


def message_line(message: Json, batch: bool = False, native: bool | None = None) -> bytes:
    return encode({"message": message, "batch": batch, "native": native}) + b"\n"


def error_line(error: APIError, charges: Sequence[Charge] = (), batch: bool = False) -> bytes:
    facts = {name: getattr(error, name) for name in ("status", "retryable", "request_id", "type", "code")}
    line = {"error": str(error), "facts": facts, "charges": [it.to_json() for it in charges], "batch": batch}
    return encode(line) + b"\n"


def cut_line(max_tokens: int, charges: Sequence[Charge]) -> bytes:
    """For a reply that was cut only because a batch lowered its `max_tokens`. The row is asked again."""
    return encode({"cut": max_tokens, "charges": [it.to_json() for it in charges]}) + b"\n"


def final_message(recorded: bytes) -> Json | None:
    """The whole reply that a tape ends in. `None` after an error, or a reply that was cut, paused or refused."""
    message: Json | None = decode(recorded.splitlines()[-1]).get("message") if recorded else None
    return message if message and is_final(message) else None


def priced(message: Json, model: str, terms: Terms) -> list[Charge]:
    drop_odd_fields(message)
    return charges_for(message.get("model") or model, message.get("usage"), terms)


class Tape:
    """A `Wrapper` that replays what is recorded and records what is new. Unless `live`, it never sends."""

    def __init__(self, recorded: bytes, live: bool, charges: list[Charge]) -> None:
        """What the replayed responses once cost is added to `charges`."""
        self.recorded = recorded
        self._ahead = [decode(line) for line in reversed(recorded.splitlines())] if recorded else []
        self._live, self._charges = live, charges
        self.first: Attempt | None = None
        """The first request, if its reply was replayed."""
        self.is_whole = False
        """Whether the last thing that it newly recorded is a whole reply."""

    async def __call__(self, send: Send, attempt: Attempt) -> None:
        cut_at = 0
        while self._ahead:
            line = self._ahead.pop()
            if "message" in line:
                self.first = self.first or attempt
                attempt.parser.message, terms = line["message"], attempt.terms._replace(batch=line["batch"])
                self._charges += priced(line["message"], attempt.request.model.id, terms)
                if line.get("native") is not None:
                    attempt.native = line["native"]
                return
            self._charges += map(Charge.from_json, line["charges"])
            if "cut" in line:
                cut_at = line["cut"]
            elif not line["facts"]["retryable"] or self._counts_as_a_try(line):
                raise APIError(line["error"], **line["facts"], retry_after=0)
        if not self._live:
            raise Unanswered(attempt, cut_at)
        try:
            await send(attempt)
        except APIError as error:
            # Of a passing fault only the cost is kept.
            if attempt.charges if error.retryable else not stops_all_requests(error):
                self.recorded += error_line(error, attempt.charges)
                self.is_whole = False
            raise
        self.recorded += message_line(attempt.message, native=attempt.native)
        self.is_whole = is_final(attempt.message)

    def _counts_as_a_try(self, line: Json) -> bool:
        """A passing fault is never replayed, but the batches that have failed a row so far bound how many more ask."""
        return bool(line.get("batch")) and not self._live and not any("message" in it for it in self._ahead)
