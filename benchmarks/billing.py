"""Running a workload against the simulator, and working out what the best cache marks set by hand would have cost."""

import asyncio
import itertools
import tempfile
from pathlib import Path

import lobes
from lobes._util import clock
from lobes.core.models import find
from lobes.testing import simulated
from lobes.testing.server.bill import dollars
from lobes.testing.server.cache import Cache
from lobes.testing.server.prompt import flatten

from . import work, workloads
from .workloads import RESEARCHER, REVIEWERS

FIRST_TOKEN_SECONDS = 1
"""Until then a cache entry cannot be read, which matters only to calls that overlap."""


async def billed(run, workload, *settings):
    """The dollars that `run(simulator, workload, *settings)` spends, and its requests, each with its time."""
    sent = []

    def reply(request):
        sent.append((clock.now(), request))
        return workloads.reply(request)

    with simulated(record=False) as simulator:
        simulator.reply(reply, times=None, delay=FIRST_TOKEN_SECONDS if workload.kind == "gather" else 0)
        await run(simulator, workload, *settings)
        assert set(simulator.statuses) == {200}
        return float(simulator.bill), sent


def best_by_hand(sent):
    """The least that the same requests cost with one fixed choice of marks, made with hindsight.

    The choice gives the system prompt, the attachments and the history each an hour, five minutes or no mark.
    """
    requests = [(at, request, flatten(request)) for at, request in sent]
    # As the API requires, no mark outlasts an earlier one.
    choices = [
        it for it in itertools.product(("1h", "5m", None), repeat=3) if (ttls := [*filter(None, it)]) == sorted(ttls)
    ]
    return min(_bill_with(requests, *choice) for choice in choices)


def _bill_with(requests, system, documents, history):
    cache, total = Cache(), 0
    for at, request, parts in requests:
        last = {"setup" if part.role in ("tools", "preamble") else part.kind: part for part in parts}
        for part in parts:
            part.marker = None
        for part, ttl in ((last.get("setup"), system), (last.get("document"), documents), (parts[-1], history)):
            if part and ttl:
                part.marker = {"ttl": ttl}
        cache.write(lookup := cache.look_up(request, find(request["model"]), parts, at))
        total += dollars(request.response, request.usage | lookup.usage)
    return float(total)


@lobes.tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return "Refunded."


async def with_lobes(simulator, workload, cache=True, between=lambda: None):
    """`between` is called before each message and each approval."""
    kind, steps = workload
    claude = lobes.Claude(work.MODEL, cache=cache)
    if kind == "map":
        prompts = [lobes.Prompt(step.prompt, attach=_attached(step)) for step in steps]
        async for row in lobes.Atom(claude, briefs=steps[0].system).map(prompts):
            assert row.result.output == workloads.ANSWER
        return
    if kind == "gather":
        await asyncio.gather(*(lobes.Atom(claude, briefs=step.system).ask(step.prompt) for step in steps))
        return
    researcher = lobes.Agent(claude, system=RESEARCHER, tools=[work.read_page])
    research = researcher.as_tool(name="research", description="Do some research.")
    tools = {"tools": [work.read_page], "approvals": [refund], "team": [research]}.get(kind, [])
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "bill.db")
        reviewers = [lobes.Reviewer(name, claude, system=system) for name, system in REVIEWERS.items()]
        panel = lobes.Panel(reviewers, store=store) if kind == "panel" else None
        for number, step in enumerate(steps):
            simulator.advance(step.gap)
            between()
            if panel:
                await panel.process({"id": str(number), "text": step.prompt})
            elif kind == "ask":
                await lobes.Atom(claude, briefs=step.system).ask(step.prompt, attach=_attached(step))
            else:
                agent = lobes.Agent(claude, system=step.system, tools=tools, store=store, max_turns=1_000)
                try:
                    await agent.run(step.prompt, session=step.chat, attach=_attached(step))
                except lobes.ApprovalRequired as waiting:
                    simulator.advance(step.wait)
                    between()
                    await agent.resume(step.chat, approve=[call.id for call in waiting.calls])


def _attached(step):
    return [lobes.Document(text=step.document)] if step.document else []


async def with_peer(simulator, workload, conversation, setting):
    """`conversation(url, setting, system, tools)` gives a function that sends a message and keeps the history.

    A peer's approval is a tool that takes as long, and its panel is one call for each reviewer.
    """
    kind, steps = workload

    async def refund(order: str) -> str:
        """Refund an order."""
        simulator.advance(step.wait)
        return "Refunded."

    async def research(prompt: str) -> str:
        """Do some research."""
        return await conversation(simulator.url, setting, RESEARCHER, [work.read_page])(prompt, "")

    tools = {"tools": [work.read_page], "approvals": [refund], "team": [research]}.get(kind, [])
    if kind == "gather":
        await asyncio.gather(*(conversation(simulator.url, setting, it.system, [])(it.prompt, "") for it in steps))
        return
    chats = {}
    for step in steps:
        simulator.advance(0 if kind == "map" else step.gap)
        for system in REVIEWERS.values() if kind == "panel" else [step.system]:
            if step.chat is None or step.chat not in chats:
                chats[step.chat] = conversation(simulator.url, setting, system, tools)
            assert await chats[step.chat](step.prompt, step.document) == workloads.ANSWER
