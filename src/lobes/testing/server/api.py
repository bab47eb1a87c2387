"""The simulated API without its HTTP: admit a request, find its reply, bill it."""

import time
from dataclasses import dataclass, replace
from decimal import Decimal

from ...models import Model, find
from .bill import dollars
from .cache import Cache, Lookup
from .compose import content_for, cut_to, new_id
from .delivery import opening_usage
from .prompt import flatten, tokens_of
from .script import Failure, Json, Rejection, Reply, Request, Script
from .settings import Settings

NO_RETRY = {"x-should-retry": "false"}


@dataclass(frozen=True)
class Answer:
    message: Json
    reply: Reply
    lookup: Lookup


class Api:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.script = Script()
        self.cache = Cache()
        self.requests: list[Request] = []
        self.rejected: list[Request] = []
        self.problems: list[str] = []
        """What the script failed to answer."""
        self.count = 0
        self.bill = Decimal(0)
        self.skipped = 0.0

    def now(self) -> float:
        return time.time() + self.skipped

    def answer(self, request: Request) -> Answer:
        """Raises `Failure`."""
        self.count += 1
        if self.settings.record:
            self.requests.append(request)
        try:
            return self._answer(request)
        except Failure as failure:
            request.status = failure.status if isinstance(failure.status, int) else None
            request.error = failure.body()["error"]["message"]
            if isinstance(failure, Rejection):
                self.rejected.append(request)
            raise

    def _answer(self, request: Request) -> Answer:
        model = find(request["model"])
        lookup = self.cache.look_up(request, model, flatten(request), self.now())
        reply, content = self._scripted(request, model)
        for block in content:
            if block["type"] == "thinking":
                block.setdefault("signature", "unsigned")
        stop_reason = reply.stop_reason or ("tool_use" if content and content[-1]["type"] == "tool_use" else "end_turn")
        output = sum(map(tokens_of, content))
        if output > request["max_tokens"] and not (reply.stop_reason or reply.usage):
            content, output, stop_reason = cut_to(content, request["max_tokens"]), request["max_tokens"], "max_tokens"
        usage = lookup.usage | {"output_tokens": output, "service_tier": "batch" if request.custom_id else "standard"}
        message = {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": reply.model or model.id,
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "stop_details": reply.stop_details,
            "usage": usage | (reply.usage or {}),
        }
        return Answer(message, reply, lookup)

    def _scripted(self, request: Request, model: Model) -> tuple[Reply, list[Json]]:
        try:
            reply = self.script.take(request)
            if isinstance(reply, Reply) and callable(reply.value):
                computed = reply.value(request)
                reply = computed if isinstance(computed, Reply | Failure) else replace(reply, value=computed)
            if isinstance(reply, Reply) and not request.get("stream"):
                reply = (
                    Failure() if reply.fault == "error" else reply.fault if isinstance(reply.fault, Failure) else reply
                )
            if isinstance(reply, Reply):
                return reply, content_for(reply, request, model)
            problem = f"no reply is scripted for request {self.count}, to {model.id}: {request.prompt[:200]!r}"
        except Exception as error:
            reply, problem = None, f"the script failed on request {self.count}: {error!r}"
        if reply:
            raise replace(reply)  # A copy, since one that is raised again and again piles up tracebacks.
        self.problems.append(problem)
        raise Failure(400, f"lobes simulator: {problem}", headers=NO_RETRY)

    def begin(self, request: Request, answer: Answer) -> None:
        """The response starts: its cache entries become readable, and what it will report is billed."""
        self.cache.write(answer.lookup)
        request.status, request.response = 200, answer.message
        if not answer.reply.fault:
            request.usage = answer.message["usage"]
        elif request.get("stream"):
            request.usage = opening_usage(answer.message["usage"])
        if request.usage:
            request.cost = dollars(answer.message["model"], request.usage)
            self.bill += request.cost
