"""`probe`: find out, with a few small requests, which features work on an endpoint."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Literal, TypeAlias

from pydantic import BaseModel

from .._util.jsonio import Json
from .._util.sync import blocking
from ..core.cost import Cost, dollars
from ..core.episode import Episode
from ..core.models import DEFAULT_MODEL
from ..core.result import Result
from ..errors import APIError, InvalidOutputError, LimitError, LobesError, RefusedError, TruncatedError
from ..loop import Budget, Ledger, RunContext
from ..tools import tool
from ..wire.claude import MIN_THINKING_BUDGET, Claude, ModelLike, as_claude, as_dollars
from .agent import Agent

Status: TypeAlias = Literal["ok", "degraded", "failed", "unknown"]
Outcome: TypeAlias = tuple[Status, str]

BUDGET = Decimal("0.01")
CHEAP_MODEL = "claude/haiku"
MAX_TOKENS = 1500
SECONDS = 60
REQUESTS, PROMPT_TOKENS = 5, 2000
"""What a probe takes when all goes well, apart from the text to cache."""
ASSUMED_MIN_CACHEABLE = 4096
PUZZLE = "Work this out with care: how many whole numbers from 1 to 200 are divisible by 3 or 7, but not by both?"


@dataclass(frozen=True)
class Finding:
    feature: Literal["typed output", "tools", "thinking replay", "caching"]
    status: Status
    """A feature that is "degraded" works by a detour. One that is "unknown" could not be seen either way."""
    detail: str

    @property
    def works(self) -> bool:
        return self.status in ("ok", "degraded")


@dataclass(frozen=True)
class ProbeReport:
    model: str
    """The id of the model that was asked."""
    findings: tuple[Finding, ...]
    cost: Cost
    notices: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return all(finding.works for finding in self.findings)

    def to_json(self) -> Json:
        return {
            "model": self.model,
            "ok": self.ok,
            "findings": [asdict(finding) for finding in self.findings],
            "cost": self.cost.to_json(),
            "notices": list(self.notices),
        }


async def probe(model: ModelLike = DEFAULT_MODEL, *, budget: Decimal | float | str = BUDGET) -> ProbeReport:
    """Try typed output, tools, thinking replay and caching on the model's endpoint, for at most `budget` dollars.

    If the model has no known price or is too dear for the budget, Haiku is asked in its place, on the same endpoint.
    An outage, a refused credential or an unknown model says nothing about the features, and raises `APIError`.
    """
    asked, limit = as_claude(model), as_dollars(budget)
    claude, need = _for_probing(asked, asked.name), _need(asked)
    async with RunContext(Ledger(Budget(limit))) as run:
        if need is None or need > limit:
            claude = _for_probing(asked, CHEAP_MODEL)
        if claude.model.id != asked.model.id:
            why = "has no known price" if need is None else f"needs a budget of {dollars(need)}"
            run.notice(f"{asked.model.id} {why}, so {claude.model.id} was asked in its place")
        with run.user_code():
            [typed], [tools] = await _tried(_typed, claude), await _tried(_tools, claude)
            thinking, caching = await _tried(_conversation, claude, outcomes=2)
        findings = (
            Finding("typed output", *typed),
            Finding("tools", *tools),
            Finding("thinking replay", *thinking),
            Finding("caching", *caching),
        )
        return ProbeReport(claude.model.id, findings, run.ledger.totals()[1], tuple(run.notices))


probe_sync = blocking(probe)


def _for_probing(asked: Claude, model: str) -> Claude:
    """The same endpoint, with no fallback or setting that would hide a fault."""
    claude = asked.using(model)
    claude.fallback, claude.cache, claude.on_mismatch = (), True, "recover"
    claude.max_tokens, claude.thinking, claude.effort = MAX_TOKENS, None, None
    claude.max_retries, claude.timeout = min(claude.max_retries, 1), claude.timeout or SECONDS
    return claude


def _cacheable_tokens(claude: Claude) -> int:
    return (claude.model.min_cacheable or ASSUMED_MIN_CACHEABLE) * 5 // 4


def _need(claude: Claude) -> Decimal | None:
    """A budget that leaves room for every request at its longest."""
    if (price := claude.price or claude.model.price) is None:
        return None
    prompts = REQUESTS * PROMPT_TOKENS + 6 * _cacheable_tokens(claude)
    return (prompts * price.input + REQUESTS * MAX_TOKENS * price.output) / 1_000_000


async def _tried(
    test: Callable[[Claude], Awaitable[list[Outcome]]], claude: Claude, outcomes: int = 1
) -> list[Outcome]:
    try:
        return await test(claude)
    except LobesError as error:
        if isinstance(error, APIError) and (error.retryable or error.status in (401, 402, 403, 404)):
            raise
        if not isinstance(error, APIError | InvalidOutputError | LimitError | RefusedError | TruncatedError):
            raise
        spent = isinstance(error, LimitError) and error.limit == "budget"
        unseen = spent or isinstance(error, RefusedError | TruncatedError)
        return [("unknown" if unseen else "failed", str(error))] * outcomes


class Capital(BaseModel):
    city_name: str
    letters_in_name: int


async def _typed(claude: Claude) -> list[Outcome]:
    """The prompt does not name the fields, so only an endpoint that honours the schema gets them right at once."""
    result = await Agent(claude).run("What is the capital of France?", output=Capital)
    replies = [entry.data for entry in result.episode.log if entry.kind == "reply"]
    if not replies[-1].get("native"):
        return [("degraded", "the endpoint takes no output schema for this model, so lobes puts it in the prompt")]
    if len(replies) > 1:
        return [("degraded", "the endpoint ignores the output schema, so a typed answer takes a second request")]
    return [("ok", "the endpoint kept to the output schema")]


async def _tools(claude: Claude) -> list[Outcome]:
    code, calls = secrets.token_hex(3), []

    def locker_code(locker: int) -> str:
        """Look up the code of a locker."""
        calls.append(locker)
        return code

    agent = Agent(claude, tools=[tool(locker_code, read_only=True)], max_turns=3)
    result = await agent.run("Look up the code of locker 12, and tell me what it is.")
    if not calls:
        return [("failed", "no tool was called: the endpoint may be leaving out `tools`")]
    if code not in result.output.lower():
        return [("failed", "the tool ran, but its result did not reach the model")]
    return [("ok", "a tool was called, and its result was used")]


async def _conversation(claude: Claude) -> list[Outcome]:
    """Two turns: the second sends back the thinking of the first, and should read its prompt from the cache."""
    thinker, model = claude.using(claude.name), claude.model
    if "enabled" in model.thinking:
        thinker.thinking = MIN_THINKING_BUDGET
    elif "adaptive" in model.thinking:
        thinker.thinking, thinker.effort = "adaptive", "high"
    # Each word is at least a token. The mark keeps an earlier probe's cache out of this one.
    filler = f"Keep answers short. Ignore this padding: {secrets.token_hex(4)}" + " pad" * _cacheable_tokens(claude)
    agent = Agent(thinker, system=filler)
    first = await agent.run(PUZZLE)
    second = await agent.run("Add one to that.", on=first.episode)
    return [_replay(first.episode, second), _caching(first, second)]


def _replay(before: Episode, second: Result[str]) -> Outcome:
    blocks = [block for entry in before.log if entry.kind == "reply" for block in entry.data["message"]["content"]]
    thoughts = [block for block in blocks if block["type"] in ("thinking", "redacted_thinking")]
    if not thoughts:
        return "unknown", "no thinking came back: the endpoint removes it, or the model chose not to think"
    if not all(block.get("signature") or block.get("data") for block in thoughts):
        return "failed", "thinking came back without its signature, so it cannot be sent again"
    if lost := [notice for notice in second.notices if "thinking" in notice]:
        return "failed", lost[-1]
    return "ok", "signed thinking came back, and was accepted in the next request"


def _caching(first: Result[str], second: Result[str]) -> Outcome:
    if read := second.usage.cache_read_tokens:
        return "ok", f"{read:,} tokens were read from the cache"
    if first.usage.cache_write_tokens:
        return "failed", "the cache was written and not read: requests may be changed, or spread over accounts"
    return "failed", "the endpoint reported no use of the cache: it may be leaving out `cache_control`"
