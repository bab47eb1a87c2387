"""`ReplySource`: a log and options in, one whole reply out. Each attempt is timed, traced and priced."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import TypeAlias

from .._util import clock
from .._util.jsonio import Json
from ..core.cost import Charge
from ..core.log import Entry, drop_odd_fields
from ..core.models import Model, find
from ..core.models.platforms import PLATFORMS
from ..core.models.pricing import Terms, charges_for, container_time, unfinished, worst_case
from ..errors import APIError
from ..events import Emit, Reset
from .caching.flights import WAIT_SECONDS, take_turns
from .caching.marks import NO_MARKS
from .caching.plan import Plan, plan_for
from .caching.policy import LONG
from .claude import Claude
from .connections import slots
from .failures import explain_not_found, request_id, scrubbed, stops_all_requests
from .files import add_file_names
from .parser import ResponseParser
from .refusals import Features
from .request import RequestOptions, build_request
from .retry import Patience, retrying
from .size import Size, measure
from .tracing import end_span, start_span
from .transcript import Transcript, Transcripts
from .transport import Request, Transport

UNSTREAMED_SECONDS = 600
STREAMED_SECONDS = 3600


@dataclass(repr=False)
class Attempt:
    """One request. `message` and `charges` are complete when it is over."""

    claude: Claude
    transport: Transport
    transcript: Transcript
    options: RequestOptions
    request: Request
    terms: Terms
    parser: ResponseParser
    native: bool
    """Whether the API was given the schema to enforce."""
    plan: Plan | None = None
    charges: list[Charge] = field(default_factory=list)

    @property
    def message(self) -> Json:
        return self.parser.message

    @cached_property
    def size(self) -> Size:
        return measure(self.transcript, self.options.schema)

    @cached_property
    def worst_case(self) -> Decimal | None:
        """The most that it can cost, or `None` if the price is unknown."""
        return self._cost(self.size.most, self.request.max_tokens)

    def cost_with(self, output_tokens: int) -> Decimal | None:
        """What it is likely to cost if the reply is that long."""
        return self._cost(self.size.likely, min(output_tokens, self.request.max_tokens))

    def _cost(self, prompt_tokens: int, output_tokens: int) -> Decimal | None:
        terms = self.terms._replace(hour_cache=True) if self.request.cached == LONG else self.terms
        return worst_case(self.request.model, prompt_tokens, output_tokens, terms, bool(self.request.cached))

    def rebuilt(self, stream: bool) -> Request:
        """The request again, with the plan's marks as they are now."""
        marks = self.plan.marks if self.plan else NO_MARKS
        return build_request(self.claude, self.transcript, self.options, stream, self.transport.platform, marks)


Send: TypeAlias = Callable[[Attempt], Awaitable[None]]
Wrapper: TypeAlias = Callable[[Send, Attempt], Awaitable[None]]
"""Stands around each attempt. It may wait before it calls `send`, refuse by raising, or supply the message itself."""


class ReplySource:
    """Gets the replies to one growing log, with retries and fallback. The first of `wrappers` is the outermost."""

    def __init__(
        self,
        claude: Claude,
        wrappers: Sequence[Wrapper] = (),
        notice: Callable[[str], None] | None = None,
        patience: Patience | None = None,
        transcripts: Transcripts | None = None,
    ) -> None:
        """`transcripts` have followed the start of the log already. New ones are added to them."""
        self.claude = claude
        self.last: Attempt | None = None
        """The latest attempt, which tells what a refused request held."""
        self._wrappers, self._notice, self._patience = wrappers, notice, patience
        self._routes: dict[Claude, tuple[Transport, Transcript]] = {}
        self._transcripts = {} if transcripts is None else transcripts
        self._send: Send = _send_in_turn
        for wrapper in reversed(wrappers):
            self._send = functools.partial(wrapper, self._send)

    def for_another_log(self) -> "ReplySource":
        return ReplySource(self.claude, self._wrappers, None, self._patience)

    def transcript(self, log: Sequence[Entry], claude: Claude | None = None) -> Transcript:
        claude = claude or self.claude
        if claude not in self._routes:
            transport = claude.route.transport()
            reader = served_model(claude, transport), transport.platform != "unknown", claude.betas
            if reader not in self._transcripts:
                self._transcripts[reader] = Transcript(*reader)
            self._routes[claude] = transport, self._transcripts[reader]
        transcript = self._routes[claude][1]
        transcript.follow(log)
        return transcript

    def takes_schema(self, log: Sequence[Entry]) -> bool:
        """Whether a request for this log can give the API a schema to enforce. The API refuses one beside citations."""
        transcript = self.transcript(log)
        return not transcript.cites and self._routes[self.claude][0].platform not in transcript.model.no_schema_on

    def reply(self, log: Sequence[Entry], options: RequestOptions, emit: Emit | None = None) -> Awaitable[Attempt]:
        """The attempt that brought a whole message, from the first model of the chain that is in service."""
        attempt = functools.partial(self._attempt, log, options, emit)
        return retrying(attempt, self.claude.chain, patience=self._patience, notice=self._notice)

    async def _attempt(
        self, log: Sequence[Entry], options: RequestOptions, emit: Emit | None, claude: Claude
    ) -> Attempt:
        transcript, transport = self.transcript(log, claude), self._routes[claude][0]
        before = self.last.plan if self.last else None
        plan = plan_for(claude, transcript, options.reuse, options.schema, options.body, before)
        marks = plan.marks if plan else NO_MARKS
        request = build_request(claude, transcript, options, True if emit else None, transport.platform, marks)
        if transcript.loses_thinking and self._notice:
            self._notice("earlier thinking was left out, since the system prompt, tools or history before it changed")
        terms, parser = terms_for(claude, transport), ResponseParser(emit, transport.secrets)
        self.last = attempt = Attempt(
            claude, transport, transcript, options, request, terms, parser, bool(options.schema), plan
        )
        try:
            await self._send(attempt)
        except APIError as error:
            if emit and parser.emitted:
                emit(Reset(str(error)))
            if error.status == 404 and stops_all_requests(error):
                explain_not_found(error, request.model)
            raise
        if plan and plan.notice and self._notice:
            self._notice(plan.notice)
        return attempt


def one_writer(seconds: float, send: Send, attempt: Attempt) -> Awaitable[None]:
    """Holds an attempt back while another writes the prefix that both begin with, unless someone is watching it.

    Given its `seconds`, it is a `Wrapper`. Only the outermost acts.
    """
    if not (attempt.plan and (cold := attempt.plan.take_cold())):
        return send(attempt)
    return take_turns(cold, seconds, not attempt.parser.is_watched, functools.partial(send, attempt))


def _send_in_turn(attempt: Attempt) -> Awaitable[None]:
    return one_writer(WAIT_SECONDS, _send, attempt)


async def _send(attempt: Attempt) -> None:
    transport, preamble, asked = attempt.transport, attempt.transcript.preamble, None
    if attempt.options.schema or preamble.strict or attempt.request.betas:
        # Inside the wrappers, so that a job records a remembered refusal as it does a new one, and replays alike.
        asked = Features(attempt.request.model.id, attempt.options.schema, preamble.strict, attempt.request.betas)
        if PLATFORMS[transport.platform].cloud and (asked.schema or asked.strict_tools):
            await transport.refusals.wait_for_scout(asked.model)
        transport.refusals.check(asked)
    await slots.take()
    started = time.monotonic()
    span = start_span(attempt.request.model.id, attempt.request.max_tokens, attempt.transport.platform)
    failure = None
    try:
        await (_post_marked(attempt, attempt.plan) if attempt.plan else _post(attempt))
    except BaseException as error:
        if isinstance(failure := error, APIError):
            error.args = (scrubbed(str(error), attempt.transport.secrets),)
        raise
    finally:
        slots.give_back()
        attempt.charges = _charges(attempt, failure)
        if preamble.runs_code and not preamble.code_is_free:
            _add_container_time(attempt, time.monotonic() - started)
        if asked:
            transport.refusals.learn(asked, failure)
        if span:
            end_span(span, attempt.message, attempt.charges, failure)
        del failure  # Its traceback holds this frame.
    if attempt.transcript.container and not attempt.message.get("container"):
        # Behind a summary a stored session reads only the last reply, so each one carries the id.
        attempt.message["earlier_container"] = {"id": attempt.transcript.container}
    if preamble.runs_code or len(attempt.message["content"]) > 1:
        await add_file_names(attempt.claude, attempt.message)


def served_model(claude: Claude, transport: Transport) -> Model:
    """The model under the id that the transport's platform knows it by."""
    platform = PLATFORMS[transport.platform]
    return find(platform.spell(claude.model, transport.region)) if platform.cloud else claude.model


def terms_for(claude: Claude, transport: Transport, batch: bool = False) -> Terms:
    model, asked = served_model(claude, transport), claude.extra_body
    premium = PLATFORMS[transport.platform].premium(model, transport.region)
    fast = asked.get("speed") == "fast" or (claude.price is None and model.id.endswith("-fast"))
    if claude.price is None and premium != 1:
        return Terms(None, claude.cache == "1h", True, batch, fast, premium)
    return Terms(claude.price, claude.cache == "1h", asked.get("inference_geo") == "us", batch, fast)


def _add_container_time(attempt: Attempt, seconds: float) -> None:
    """Time in a container is free up to a monthly allowance, so its price is unknown. A budget counts it as paid."""
    charges, content = attempt.charges, attempt.message.get("content") or ()
    ran = any(isinstance(it, dict) and "code_execution" in f"{it.get('type')} {it.get('name')}" for it in content)
    if charges and (ran or attempt.message.get("container")):
        if all(charge.cost.complete for charge in charges):
            attempt.worst_case = sum((charge.at_most for charge in charges), container_time(seconds))
        charges[-1] = unfinished(charges[-1])


async def _post_marked(attempt: Attempt, plan: Plan) -> None:
    """It stands inside the wrappers, so that nothing they record depends on the marks."""
    sent, own_hour = clock.now(), attempt.request.cached == LONG and attempt.claude.cache is True
    try:
        await _post(attempt)
    except APIError as error:
        if not (own_hour and error.status == 400 and ("ttl" in str(error) or "cache_control" in str(error))):
            raise
        plan.give_up_the_hour()  # Bedrock grants it on only some models.
        attempt.request, attempt.parser, own_hour = (
            attempt.rebuilt(attempt.request.stream),
            attempt.parser.anew(),
            False,
        )
        await _post(attempt)
    usage = attempt.message.get("usage")
    usage = usage if isinstance(usage, dict) else {}
    written = usage.get("cache_creation_input_tokens")
    if own_hour and written and not usage.get("cache_creation"):  # The reply must tell its price when it is replayed.
        usage["cache_creation"] = {"ephemeral_1h_input_tokens": written}
    plan.learn(sent, attempt.parser.headers.get("date"), usage)


async def _post(attempt: Attempt) -> None:
    claude, transport, request, parser = attempt.claude, attempt.transport, attempt.request, attempt.parser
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
        raise APIError(
            f"timed out: {cause}", retryable=True, request_id=request_id(parser.headers), type="timeout_error"
        ) from None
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


def _charges(attempt: Attempt, error: BaseException | None) -> list[Charge]:
    parser = attempt.parser
    if not parser.delivered or (parser.status or 200) >= 300:
        return []
    message: Json = parser.message
    if not message and getattr(error, "status", None):  # An error in place of a message is not billed.
        return []
    drop_odd_fields(message)
    charges = charges_for(message.get("model") or attempt.request.model.id, message.get("usage"), attempt.terms)
    if not parser.counted:
        charges[-1] = unfinished(charges[-1])
    return charges
