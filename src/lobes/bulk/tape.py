"""A row's tape: the API's responses so far, one JSON line each.

The ordinary loop runs on it, and goes to the API only past its end. So a stored answer is validated as a new one is,
and a batch gets the loop's re-asks, retries and fallback: the request at which the tape ends goes into the next batch.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from .._util.jsonio import Json, decode, encode
from ..core.cost import Charge
from ..core.log import Entry, drop_odd_fields
from ..core.models.pricing import Terms, charges_for
from ..errors import APIError, ConfigError
from ..events import Event
from ..wire import Attempt, Claude, Gate, RequestOptions, Sender
from ..wire.failures import SPEND_CAPS

RATE_LIMITED_ROUNDS = 5
"""Each of `max_retries`. A 429 is the pace's fault and not the row's."""

_OUT_OF_MONEY = re.compile(r"usage limit|spend limit|credit balance", re.IGNORECASE)


class Unanswered(Exception):
    """The tape has ended, and nothing may be sent."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt


class _Played(Exception):
    """The attempt has its message from the tape."""


def stops_the_job(error: BaseException) -> bool:
    """Whether an attempt's error would be that of every row."""
    if not isinstance(error, APIError):
        return isinstance(error, ConfigError)
    broke = error.code in SPEND_CAPS or (error.status == 400 and bool(_OUT_OF_MONEY.search(str(error))))
    return broke or error.status in (401, 402, 403, 404)


def message_line(message: Json, batch: bool = False) -> bytes:
    return encode({"message": message, "batch": batch}) + b"\n"


def error_line(error: APIError, charges: Sequence[Charge] = ()) -> bytes:
    facts = {name: getattr(error, name) for name in ("status", "retryable", "request_id", "type", "code")}
    return encode({"error": str(error), "facts": facts, "charges": [it.to_json() for it in charges]}) + b"\n"


def priced(message: Json, model: str, terms: Terms) -> list[Charge]:
    drop_odd_fields(message)
    return charges_for(message.get("model") or model, message.get("usage"), terms)


class Player(Sender):
    """A sender, and its own first gate if it has a tape. With `gates=None` it raises `Unanswered` where that ends."""

    def __init__(self, claude: Claude, tape: bytes, gates: Sequence[Gate] | None, records: bool) -> None:
        super().__init__(claude, (self, *(gates or ())) if tape or records or gates is None else gates)
        self.tape = tape
        self.spent: list[Charge] = []
        """The charges that are new."""
        self._ahead = tape.splitlines()
        self._live = gates is not None

    async def send(
        self, log: Sequence[Entry], ask: RequestOptions, emit: Callable[[Event], None] | None = None
    ) -> Attempt:
        rounds = RATE_LIMITED_ROUNDS if self._live else 1
        while True:
            try:
                return await super().send(log, ask, emit)
            except _Played:
                assert self.last
                return self.last
            except APIError as error:
                rounds -= 1
                if not (rounds and error.status == 429 and error.retryable):
                    raise

    async def enter(self, attempt: Attempt) -> None:
        if not self._ahead:
            if self._live:
                return
            raise Unanswered(attempt)
        line = decode(self._ahead.pop(0))
        if "error" in line:
            self.charges += map(Charge.from_json, line["charges"])
            attempt.parser.headers = {"retry-after": "0"}
            raise APIError(line["error"], **line["facts"])
        attempt.parser.message = line["message"]
        self.charges += priced(line["message"], attempt.request.model.id, replace(attempt.terms, batch=line["batch"]))
        raise _Played

    async def leave(self, attempt: Attempt) -> None:
        self.spent += attempt.charges
        error = attempt.error
        if error is None and attempt.parser.message:
            self.tape += message_line(attempt.parser.message)
        elif isinstance(error, APIError) and error.status != 429 and not stops_the_job(error):
            self.tape += error_line(error, attempt.charges)
