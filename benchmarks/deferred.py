"""300 tools behind tool search, beside the same tools undeferred: the first request's bill, and lobes' CPU."""

import asyncio
import itertools
import time

import lobes
from lobes.testing import Simulator

from . import mock, work
from .contest import interleaved
from .figures import Figure

TOOLS = 300
RUNS = 100
ROUNDS = 5

_unseen = itertools.count()


def definitions():
    """About the size of a typical MCP tool. No schema has been seen before, so none comes from a cache."""
    for number in itertools.islice(_unseen, TOOLS):
        fields = {
            "account": {"type": "string", "description": f"The account that owns the records of kind {number}."},
            "status": {"enum": ["open", "closed", "all"], "description": "Which records to include."},
            "labels": {"type": "array", "items": {"type": "string"}, "description": "Labels that all must have."},
            "limit": {"type": "integer", "minimum": 1, "maximum": 100, "description": "How many to return."},
        }
        yield {
            "name": f"list_records_{number}",
            "description": f"List the records of kind {number} in an account, newest first, with their owners.",
            "input_schema": {"type": "object", "properties": fields, "required": ["account"]},
        }


def agent(url, deferred):
    tools = [lobes.tool(lambda args: "None.", definition=it, deferred=deferred) for it in definitions()]
    return lobes.Agent(lobes.Claude(work.MODEL, base_url=url), tools=tools)


def first_request(deferred):
    with Simulator() as simulator:
        simulator.reply(work.DONE)
        agent(simulator.url, deferred).run_sync("Hello.")
        usage = simulator.requests[0].usage
        tokens = usage["input_tokens"] + usage["cache_creation_input_tokens"] + usage["cache_read_input_tokens"]
        return {"dollars": float(simulator.bill), "tokens": tokens}


async def cpu(url, deferred):
    started = time.process_time()
    made = agent(f"{url}/text/1/burst", deferred)
    defining = time.process_time() - started
    await made.run("Hello.")
    started = time.process_time()
    for _ in range(RUNS):
        await made.run("Hello.")
    return {"defining": defining * 1000, "run": (time.process_time() - started) / RUNS * 1000}


def measure():
    ways = {"deferred": True, "undeferred": False}
    with mock.serving() as url:
        results = interleaved(ways, ROUNDS, lambda way: asyncio.run(cpu(url, ways[way])))
    for way, deferred in ways.items():
        results[way] |= first_request(deferred)
    for label, unit, key in (
        ("Bill for the first request", "$", "dollars"),
        ("Input of the first request", "tokens", "tokens"),
        ("CPU for a run of one request", "ms", "run"),
        ("CPU to define them, once", "ms", "defining"),
    ):
        for way in ways:
            yield Figure(f"{label}, {TOOLS} tools {way}", unit, results[way][key])
