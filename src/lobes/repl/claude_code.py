"""One turn on Claude Code. The binary makes the requests; this writes the log, and opens a gate before each call.

The gate stays shut until the reply is whole and within the limits, so nothing acts on a cut reply or after a cancel.
"""

import asyncio
import uuid
from dataclasses import dataclass
from typing import Generic, TypeVar

from .._util.jsonio import Json, clean, encode
from ..core.blocks import THINKING, as_plain_text, text_block, text_of
from ..core.citations import add_document_urls
from ..core.cost import by_model, dollars
from ..core.log import Entry, calls_in, current_setup, final_reply, last, open_calls
from ..core.result import Result
from ..core.schema import Invalid
from ..core.turns import final_text
from ..errors import APIError, ConfigError, InvalidOutputError, LimitError, LobesError
from ..events import Event, Partial, Reset, ToolCall, ToolResult
from ..loop import Journal, RunContext
from ..loop.calls import Calls
from ..loop.opening import note
from ..loop.plans import result_entry
from ..loop.sources import for_result
from ..tools import Outcome, Toolbox
from ..wire import Claude, judge, why_void
from ..wire.failures import failure
from ..wire.retry import retrying
from . import history, protocol
from .answer import Answer
from .gate import Gate
from .launch import FINISHING, READING, SHELL, WRITING, Launch
from .listener import Listener
from .meter import Meter
from .process import Process, supervised
from .repeats import Repeats

T = TypeVar("T")


class _Broken(APIError):
    """A reply broke off. Claude Code would carry on from the fragment, so it is started again from the log."""


@dataclass(repr=False, eq=False)
class ClaudeCodeLoop(Generic[T]):
    run: RunContext
    launch: Launch
    journal: Journal
    goal: Answer[T]
    toolbox: Toolbox
    max_turns: int
    timeout: float | None

    def __post_init__(self) -> None:
        self._calls = Calls(self.run, self.journal, self.toolbox)
        self._repeats = Repeats(self.journal, self._calls)
        self._gate = Gate(self.launch, self.toolbox, self._calls, self._repeats)
        self._session_id = str(uuid.uuid4())
        self._model = self.launch.claude.model.id
        self._replies = self._accepted = self._reasks = 0
        self._outputs: list[T] = []
        self._complaint = ""

    async def answer(self) -> Result[T]:
        self._give_notices()
        try:
            await self._within_deadline()
        except Exception as error:
            if changed := await self._gate.changed():
                error.add_note(f"changed before the error: {', '.join(map(repr, changed))}")
            if isinstance(error, LobesError):
                error.changed = changed
            raise
        changed, series = await self._gate.changed(), history.series_of(self.journal.log, self._session_id)
        costs = {charge.model: charge.cost for charge in by_model(self.run.ledger.charges)}
        more = {"series": series, "changed": changed, "cost_by_model": costs}
        more |= for_result(self.journal.log, bool(self.goal.tool), self.launch.claude, self.run.emit)
        return self.run.result(self._outputs[0], series[-1], self._model, **more)

    def _give_notices(self) -> None:
        if self.launch.account.billing == "subscription":
            self.run.notice("billed to the subscription: the cost is what the API would have charged")
        replies = (entry for entry in self.journal.log if entry.kind == "reply")
        if any(block["type"] in THINKING for reply in replies for block in reply.content):
            self.run.notice("earlier thinking is left out, since Claude Code words its prompt anew for each call")

    async def _within_deadline(self) -> None:
        try:
            async with asyncio.timeout(self.timeout) as deadline:
                if await self._pick_up():
                    return
                await retrying(
                    self._attempt,
                    [self.launch.claude],
                    only_if=lambda error: isinstance(error, _Broken),
                    progress=lambda: self._accepted,
                )
        except _Broken as broken:
            raise APIError(str(broken), retryable=True) from None
        except TimeoutError:
            if not deadline.expired():
                raise
            raise LimitError(f"no answer within timeout={self.timeout:g} seconds", limit="timeout") from None

    async def _pick_up(self) -> bool:
        """Close what an interrupted turn left open, and say whether the log holds its answer already."""
        for call in open_calls(self.journal.log):
            if call["name"] in (*READING, *WRITING, SHELL, FINISHING) and not self.toolbox.get(call["name"]):
                await self._repeats.close(call)
        await self._calls.settle(open_calls(self.journal.log))
        if final_reply(self.journal.log):
            await self._read(final_text(self.journal.log, typed=False))
        return bool(self._outputs)

    async def _attempt(self, claude: Claude) -> None:
        self._meter = Meter(claude, self.launch.max_tokens, self.run.ledger, self.journal)
        self._listener: Listener | None = None
        self._held: list[Json] = []
        self._places: dict[str, int] = {}
        self._keep: int | None = None
        error: BaseException | None = None
        try:
            await self._allow_request()
            async with supervised() as self._process:
                await self._start(self._process)
                while not await self._take(await self._process.receive()):
                    pass
            return
        except BaseException as ending:
            if isinstance(error := ending, _Broken):
                self._emit(Reset(str(error)))
            raise
        finally:
            await self._meter.close(self._listener.message if self._listener else None, error)

    async def _start(self, process: Process) -> None:
        launch, log = self.launch, self.journal.log
        past, content = history.split(log)
        session = [f"--session-id={self._session_id}"]
        if past:
            (process.scratch / "past.jsonl").write_bytes(history.session_file(past, self._session_id))
            session = [f"--resume={process.scratch / 'past.jsonl'}", "--await-initialize"]
        command = [*launch.command(), *session, f"--max-turns={self.max_turns - self._replies}"]
        await process.start(command, launch.environment(process.scratch), launch.cwd or process.scratch)
        setup = current_setup(log)
        process.send(protocol.initialize(setup.data["system"] if setup else "", self.goal.schema, self.toolbox))
        self._first_prompt = protocol.prompt(content)

    async def _take(self, message: Json | None) -> bool:
        """Whether the turn is over. Messages of other kinds than these only inform."""
        if message is None:
            raise self._ended()
        protocol.check_received(message)
        match message.get("type"):
            case "stream_event":
                await self._hear(message["event"])
            case "assistant":
                self._places[message.get("uuid", "")] = len(self.journal.log)
            case "control_request" | "user" if self._listener:
                self._held.append(message)
            case "control_request":
                self._process.send(protocol.response(message, await self._answer(message["request"])))
            case "control_response":
                self._begin(message["response"])
            case "user":
                await self._record(message["message"]["content"])
            case "system":
                self._observe(message)
            case "result":
                return await self._conclude(message)
        return False

    def _ended(self) -> LobesError:
        reason = protocol.shortened(self._process.last_words(), self.launch.account.credential.values())
        message = f"Claude Code ended without an answer: {reason or 'it gave no reason'}"
        return APIError(message) if self._places else ConfigError(message)

    def _begin(self, greeting: Json) -> None:
        if not (greeting.get("response") or {}).get("hook_on_failure_supported"):
            raise ConfigError(f"Claude Code would not start safely: {greeting.get('error', 'it has no gate')}")
        self._process.send(self._first_prompt)

    def _observe(self, message: Json) -> None:
        subtype = message.get("subtype")
        if subtype == "init":
            (self._process.scratch / "past.jsonl").unlink(missing_ok=True)
            self._gate.check_offer(message["tools"])
        elif subtype == "api_retry":
            self._meter.failed(APIError("Claude Code tries again", type=str(message.get("error_status") or "")))
            if message.get("error_status") == 401 and self.launch.account.credential:  # A sign-in may yet refresh.
                raise failure(401, {}, {"type": "authentication_error", "message": "the key or token was refused"})
        elif subtype == "status" and message.get("status") == "requesting":
            self._meter.requesting()
        elif subtype == "status" and message.get("status") == "compacting":
            self._meter.unseen_requests = self._meter.unseen_requests or 1
        elif subtype == "compact_boundary":
            log, kept = self.journal.log, message["compact_metadata"].get("preserved_segment")
            self._keep = self._places.get(kept["head_uuid"], max(0, last(log, "reply"))) if kept else len(log)

    async def _hear(self, event: Json) -> None:
        if event["type"] == "message_start" and not self._listener:
            self._meter.requesting()  # A retry is not announced.
            self._listener = Listener(self.run.emit, self.goal.partial)
        if (listener := self._listener) is None:
            return
        try:
            listener.hear(event)
            if event["type"] != "message_stop":
                return
            message = listener.finish()
        except APIError as error:
            raise _Broken(str(error), retryable=True) from None
        self._listener = None
        await self._accept(message, listener.counted)
        held, self._held = self._held, []
        for waiting in held:
            await self._take(waiting)

    async def _accept(self, message: Json, counted: bool) -> None:
        self._replies += 1
        self._meter.in_flight = True
        await self._meter.reply(message, counted)
        if judge(message, self.launch.max_tokens) in ("void", "paused"):
            raise _Broken(f"the reply was unusable: {why_void(message)}", retryable=True)
        self._accepted, self._model = self._accepted + 1, message.get("model") or self._model
        if any(self._model == other.model.id for other in self.launch.claude.fallback):
            self.run.notice(f"the fallback {self._model} answered")
        add_document_urls(self.journal.log, message)
        reply = Entry("reply", message=message)
        await self.journal.append(reply)
        calls = calls_in(reply)
        self._meter.in_flight = not calls  # Only the gate holds Claude Code back from its next request.
        if finishing := [call for call in calls if call["name"] == self.goal.tool]:
            await self._finish(finishing[0], alone=len(calls) == 1)
        if (calls or self.goal.tool) and not self._outputs:
            await self._allow_request()
        for call in calls:
            if call not in finishing and not self.toolbox.get(call["name"]):
                self._emit(ToolCall(call["id"], call["name"], clean(call["input"])))

    async def _finish(self, call: Json, alone: bool) -> None:
        text = encode(call["input"]).decode()
        try:
            if not alone:
                raise Invalid([f"call {FINISHING} once and by itself, after you have read all other results"])
            with self.run.user_code():
                self._outputs.append(await self.goal.take(call["input"]))
        except Invalid as invalid:
            self._complaint = self._complain(invalid, text)
            return
        assert self.goal.partial
        data = self.goal.partial(text)
        self._emit(Partial(data))
        # The answer is repeated as text, which is where an exchange and other suppliers look for it.
        said = {"role": "assistant", "content": [text_block(encode(data).decode())], "stop_reason": "end_turn"}
        named = {key: self.journal.log[-1].data["message"].get(key) for key in ("id", "model")}
        accepted = result_entry(call["id"], Outcome([text_block("Accepted.")]))
        await self.journal.append(accepted, Entry("reply", message=said | named))

    async def _answer(self, request: Json) -> Json:
        if request["subtype"] == "mcp_message":
            return protocol.serve_tools(request["message"], self.toolbox, self.journal.log)
        if request["subtype"] != "hook_callback":
            return {"behavior": "deny", "message": "Nobody is there to ask."}
        if self._outputs:
            return protocol.decision("deny") | {"continue": False}
        name, args = request["input"]["tool_name"], request["input"]["tool_input"]
        if name == FINISHING:
            return protocol.decision("deny", self._complaint)
        decided = await self._gate.decide(request["tool_use_id"], name, args, self.journal.log, self._process.scratch)
        await self.journal.append()
        return decided

    async def _record(self, content: list[Json] | str) -> None:
        """What Claude Code tells the model in the user's role: results, a summary or a nudge."""
        if self._outputs:
            return
        blocks = [text_block(content)] if isinstance(content, str) else content
        if self._keep is not None:
            keep, self._keep = self._keep, None
            self.run.notice("the context window filled up, and Claude Code summarised it")
            return await self.journal.append(Entry("compaction", keep=keep, summary=text_of(blocks)))
        names = {call["id"]: call["name"] for call in open_calls(self.journal.log)}
        for block in blocks:
            if name := names.get(call_id := block.get("tool_use_id", "")):
                given = block.get("content") or []
                outcome = Outcome([text_block(given)] if isinstance(given, str) else given, bool(block.get("is_error")))
                await self.journal.append(result_entry(call_id, outcome))
                if name != FINISHING:
                    self._emit(ToolResult(call_id, name, as_plain_text(outcome.content), outcome.is_error))
        if said := [block for block in blocks if block["type"] != "tool_result"]:
            await self.journal.append(Entry("note", content=said))

    async def _conclude(self, result: Json) -> bool:
        if self._listener:
            raise _Broken("the stream ended before the reply was whole", retryable=True)
        await self._meter.remainder(result.get("modelUsage") or {})
        if self._outputs:
            return True
        if error := protocol.failure_of(result, self.launch):
            self._check_limits()
            raise error
        text = final_text(self.journal.log, typed=False) if final_reply(self.journal.log) else ""
        if self.goal.tool:
            reason = f"the model did not call {FINISHING}"
            raise InvalidOutputError(f"no valid answer: {reason}", text=text, errors=[reason])
        if complaint := await self._read(text):
            await self._allow_request()
            self._process.send(protocol.prompt(complaint.content))
        return bool(self._outputs)

    async def _read(self, text: str) -> Entry | None:
        """Take this as the answer, or record and return what is wrong with it."""
        try:
            with self.run.user_code():
                self._outputs.append(await self.goal.read(text, native=False))
        except Invalid as invalid:
            await self.journal.append(complaint := note(self._complain(invalid, text)))
            return complaint
        return None

    def _complain(self, invalid: Invalid, text: str) -> str:
        self._reasks += 1
        return self.goal.reask(invalid, text, self._reasks, self._emit)

    async def _allow_request(self) -> None:
        """Before anything that leads to another request."""
        self._check_limits()
        await self._meter.reserve()

    def _check_limits(self) -> None:
        if self._replies >= self.max_turns:
            raise LimitError(f"no answer after max_turns={self.max_turns} replies", limit="max_turns")
        if (budget := self.run.ledger.budget) and budget.spent >= budget.limit:
            raise LimitError(f"no answer within the budget of {dollars(budget.limit)}", limit="budget")

    def _emit(self, event: Event) -> None:
        if self.run.emit:
            self.run.emit(event)
