"""The simulated API without its HTTP: admit a request, find its reply, bill it."""

import functools
import time
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter

from .bill import dollars
from .cache import Cache, Lookup, prompt_tokens
from .compose import content_for, message_for
from .containers import Containers
from .conversation import check_conversation
from .delivery import Answer, opening_usage
from .files import Files
from .grammar import MESSAGE, TOKEN_COUNT, check_shape
from .limits import Limiter
from .platforms import check_platform, overflow
from .prompt import flatten
from .rules import BINDING_BETA, check_betas, check_settings, model_for
from .script import Failure, Json, Rejection, Reply, Request, Script
from .server_tools import summed_usage
from .settings import Settings
from .signing import Binding
from .subset import check_schemas
from .threads import Threads


class Api:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.script = Script()
        self.requests: list[Request] = []
        self.rejected: list[Request] = []
        self.problems: list[str] = []
        self.count = 0
        self.statuses: Counter[int] = Counter()
        self.bill = Decimal(0)
        self.skipped = 0.0
        self.files = Files(self.now)
        self._containers = Containers()
        self._cache = Cache()
        self._threads = Threads()
        self._limiter = functools.cache(lambda limit, _model: Limiter(limit))

    def now(self) -> float:
        return time.time() + self.skipped

    def count_tokens(self, request: Request) -> int:
        return prompt_tokens(request, self._admit(request, TOKEN_COUNT).read)

    def answer(self, request: Request) -> Answer:
        """Raises `Failure`."""
        self.count += 1
        if self.settings.record:
            self.requests.append(request)
        try:
            return self._answer(request)
        except Failure as failure:
            if isinstance(failure.status, int):
                request.status = failure.status
                self.statuses[failure.status] += 1
            request.error = failure.body()["error"]["message"]
            if isinstance(failure, Rejection):
                self.rejected.append(request)
            raise

    def begin(self, request: Request, answer: Answer) -> None:
        """The response starts: its cache entries become readable, and what it will report is billed."""
        self._cache.write(answer.lookup)
        self.statuses[200] += 1
        request.status, request.response = 200, answer.message
        if not answer.reply.fault:
            request.usage = answer.message["usage"]
            if request.get("thread"):
                self._threads.hold(request, answer.message, self.now())
        elif request.get("stream"):
            request.usage = opening_usage(answer.message["usage"], answer.first_pass)
        if request.usage:
            request.cost = dollars(answer.message, request.usage)
            self.bill += request.cost

    def _admit(self, request: Request, grammar: TypeAdapter[Any]) -> Binding:
        check_shape(grammar, request)
        model = model_for(request["model"], self.settings)
        if self.settings.check_betas:
            check_betas(request)
        check_settings(request, model)
        check_platform(request, model, self.settings.platform)
        self.files.check(check_conversation(request, model), self.settings.foreign_signatures)
        check_schemas(request, model)
        return Binding(request, model, flatten(request), self.settings)

    def _answer(self, request: Request) -> Answer:
        self._threads.expand(request, now := self.now())
        binding = self._admit(request, MESSAGE)
        model = binding.model
        self._containers.check(request, now, self.settings.foreign_signatures)
        tokens, window = prompt_tokens(request, binding.read), self.settings.context_window or model.context_window
        if window and tokens > window:
            raise overflow(tokens, window, self.settings.platform)
        lookup = self._cache.look_up(request, model, binding.read, now)
        limit = None if request.custom_id else self.settings.rate_limit
        limiter = self._limiter(limit, model.slug or model.id) if limit else None
        if limiter:
            limiter.admit(tokens - lookup.usage["cache_read_input_tokens"], now)
        reply, message = self._scripted(request, binding, lookup)
        if BINDING_BETA in request.betas:
            message["input_transformations"] = binding.transformations
        if limiter:
            limiter.take("output-tokens", message["usage"]["output_tokens"] or 0, now)
        limits = limiter.headers(now) if limiter and self.settings.platform != "foundry" else {}
        return Answer(message, reply, lookup, {**limits, **reply.headers})

    def _scripted(self, request: Request, binding: Binding, lookup: Lookup) -> tuple[Reply, Json]:
        try:
            reply = self._reply(request)
            if isinstance(reply, Reply):
                content = content_for(reply, request, binding.model, self.files)
                message = message_for(content, reply, request, summed_usage(lookup.usage, content, request))
                if container := self._containers.describe(request, reply, content, self.now()):
                    message["container"] = container
                binding.sign(message["content"])
                return reply, message
            problem = f"no reply is scripted for request {self.count}, to {request['model']}: {request.prompt[:200]!r}"
        except Exception as error:
            reply, problem = None, f"the script failed on request {self.count}: {error!r}"
        if reply:
            raise replace(reply)  # A copy, since one that is raised again and again piles up tracebacks.
        self.problems.append(problem)
        raise Failure(400, f"lobes simulator: {problem}", headers={"x-should-retry": "false"})

    def _reply(self, request: Request) -> Reply | Failure | None:
        if request["max_tokens"] == 0:
            return Reply(stop_reason="max_tokens")
        reply = Reply(self.settings.summary) if request.get("compaction") else self.script.take(request)
        if isinstance(reply, Reply) and callable(reply.value):
            computed = reply.value(request)
            reply = computed if isinstance(computed, Reply | Failure) else replace(reply, value=computed)
        if isinstance(reply, Reply) and reply.error and not request.get("stream"):
            return reply.error
        return reply
