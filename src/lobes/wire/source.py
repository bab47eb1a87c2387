"""Getting one reply: attempts, time limits, retries and fallback, each attempt priced."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Protocol

from .._util.jsonio import Json, encode
from ..core.cost import Charge
from ..core.log import Entry, drop_odd_fields
from ..core.models import find
from ..core.models.pricing import Terms, charges_for, unfinished, worst_case
from ..errors import APIError
from ..events import Event, Reset
from .claude import Claude
from .failures import explain_not_found, is_outage, request_id, scrubbed, wait_before_retry
from .parser import ResponseParser
from .request import Request, RequestOptions, build_request, spelled_for
from .route import Transport
from .size import most_tokens
from .tracing import end_span, start_span
from .transcript import Transcript

UNSTREAMED_SECONDS = 600
STREAMED_SECONDS = 3600


@dataclass(repr=False)
class Attempt:
    """One request. `parser`, `charges` and `error` are complete when it is over."""

    request: Request
    ask: RequestOptions
    transcript: Transcript
    terms: Terms
    parser: ResponseParser
    charges: list[Charge] = field(default_factory=list)
    error: BaseException | None = None

    @cached_property
    def worst_case(self) -> Decimal | None:
        tokens = most_tokens(self.transcript, len(encode(self.ask.schema)))
        return worst_case(self.request.model, tokens, self.request.max_tokens, self.terms, self.request.cached)


class Gate(Protocol):
    """Stands around every attempt, as a budget or a pace does."""

    async def enter(self, attempt: Attempt) -> None:
        """May wait, or raise to forbid the attempt."""

    async def leave(self, attempt: Attempt) -> None:
        """Called, whatever the outcome, if `enter` returned."""


class Sender:
    """Sends one growing log, again and again. It collects `charges` and `notices` for its owner to take."""

    def __init__(self, claude: Claude, gates: Sequence[Gate] = ()) -> None:
        self.claude = claude
        self.gates = gates
        self.charges: list[Charge] = []
        self.notices: list[str] = []
        self.last: Attempt | None = None
        self._lines: dict[Claude, tuple[Transport, Transcript]] = {}

    def transcript(self, log: Sequence[Entry], claude: Claude | None = None) -> Transcript:
        claude = claude or self.claude
        if claude not in self._lines:
            transport = claude.route.transport()
            platform = transport.platform
            model = claude.model if platform == "anthropic" else find(spelled_for(claude.model.id, platform))
            self._lines[claude] = transport, Transcript(model, platform != "unknown", claude.betas)
        transcript = self._lines[claude][1]
        transcript.follow(log)
        return transcript

    async def send(
        self, log: Sequence[Entry], ask: RequestOptions, emit: Callable[[Event], None] | None = None
    ) -> Attempt:
        """The attempt that brought a whole message, from the first model of the chain that is in service."""
        claude = self.claude
        for fallback in self.claude.fallback:
            try:
                return await self._retrying(claude, log, ask, emit)
            except APIError as error:
                if not is_outage(error):
                    raise
                self.notice(f"fell back to {fallback.model.id}, since {claude.model.id} failed: {error}")
            claude = fallback
        return await self._retrying(claude, log, ask, emit)

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    async def _retrying(
        self, claude: Claude, log: Sequence[Entry], ask: RequestOptions, emit: Callable[[Event], None] | None
    ) -> Attempt:
        transcript, transport = self.transcript(log, claude), self._lines[claude][0]
        request = build_request(claude, transcript, ask, True if emit else None, transport.platform)
        if transcript.loses_thinking:
            self.notice("earlier thinking was left out, since the system prompt, tools or history before it changed")
        terms = terms_for(claude, transport)
        failures = 0
        while True:
            self.last = attempt = Attempt(request, ask, transcript, terms, ResponseParser(emit, transport.secrets))
            try:
                await self._gated(attempt, claude, transport, self.gates)
                return attempt
            except APIError as error:
                error.args = (scrubbed(str(error), transport.secrets),)
                if emit and attempt.parser.emitted:
                    emit(Reset(str(error)))
                if error.status == 404:
                    explain_not_found(error, request.model)
                failures += 1
                if not error.retryable or failures > claude.max_retries:
                    raise
            await asyncio.sleep(wait_before_retry(failures, attempt.parser.headers))

    async def _gated(self, attempt: Attempt, claude: Claude, transport: Transport, gates: Sequence[Gate]) -> None:
        if gates:
            await gates[0].enter(attempt)
            try:
                return await self._gated(attempt, claude, transport, gates[1:])
            finally:
                await gates[0].leave(attempt)
        span = start_span(attempt.request.model.id, attempt.request.max_tokens, transport.platform)
        try:
            await _post(attempt, claude, transport)
        except BaseException as error:
            attempt.error = error
            raise
        finally:
            attempt.charges = _charges(attempt)
            self.charges += attempt.charges
            if span:
                end_span(span, attempt.parser.message, attempt.charges, attempt.error)
        return None


def terms_for(claude: Claude, transport: Transport, batch: bool = False) -> Terms:
    on_bedrock = transport.platform in ("bedrock", "mantle") or "anthropic." in claude.model.id
    regional = claude.price is None and (transport.regional or (on_bedrock and "global." not in claude.model.id))
    return Terms(claude.price, claude.cache == "1h", regional, batch)


async def _post(attempt: Attempt, claude: Claude, transport: Transport) -> None:
    request, parser = attempt.request, attempt.parser
    seconds = claude.timeout or (STREAMED_SECONDS if request.stream else UNSTREAMED_SECONDS)
    stalled: list[bool] = []
    try:
        async with asyncio.timeout(seconds) as deadline:
            if request.stream:
                with _watchdog(parser, claude.idle_timeout, deadline, stalled):
                    await transport.post(request, parser)
            else:
                await transport.post(request, parser)
    except TimeoutError:
        cause = (
            f"the stream was silent for {claude.idle_timeout:g} s" if stalled else f"no whole reply in {seconds:g} s"
        )
        raise APIError(f"timed out: {cause}", retryable=True, request_id=request_id(parser.headers)) from None
    parser.finish()


@contextlib.contextmanager
def _watchdog(parser: ResponseParser, idle: float, deadline: asyncio.Timeout, stalled: list[bool]) -> Iterator[None]:
    """Ends the attempt when nothing, not even a ping, has come for `idle` seconds. It costs nothing per chunk."""
    loop, looks = asyncio.get_running_loop(), 8
    timer: asyncio.TimerHandle

    def look(received: int, silent_looks: int) -> None:
        nonlocal timer
        silent_looks = silent_looks + 1 if parser.received == received else 0
        if silent_looks < looks:
            timer = loop.call_later(idle / looks, look, parser.received, silent_looks)
        elif not deadline.expired():
            stalled.append(True)
            deadline.reschedule(loop.time())

    timer = loop.call_later(idle / looks, look, 0, 0)
    try:
        yield
    finally:
        timer.cancel()


def _charges(attempt: Attempt) -> list[Charge]:
    parser = attempt.parser
    if not parser.delivered or (parser.status or 200) >= 300:
        return []
    message: Json = parser.message
    if not message and getattr(attempt.error, "status", None):  # An error in place of a message is not billed.
        return []
    drop_odd_fields(message)
    charges = charges_for(message.get("model") or attempt.request.model.id, message.get("usage"), attempt.terms)
    if not parser.counted:
        charges[-1] = unfinished(charges[-1])
    if not all(charge.cost.complete for charge in charges):
        unexplained = (attempt.worst_case or 0) - sum(charge.at_most for charge in charges)
        charges[-1] = replace(charges[-1], at_most=charges[-1].at_most + max(0, unexplained))
    return charges
