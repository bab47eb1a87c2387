"""For each job on stdin, forks a process that runs a session and SIGKILLs itself at the given step, or inside a call.

A step is any call or return in lobes, on any thread, calls into SQLite included.
"""

import asyncio
import itertools
import json
import os
import signal
import sys
import threading
import traceback

import lobes
import lobes.store.sqlite
import lobes.wire.direct

HOME = os.path.dirname(lobes.__file__)


def witness(folder, *line):
    with open(os.path.join(folder, "witness"), "a") as file:
        file.write(json.dumps(line) + "\n")


@lobes.tool(read_only=True)
async def look(n: int) -> str:
    return f"seen {n}"


def pay(ctx: lobes.Context[dict], n: int) -> str:
    witness(ctx.deps["folder"], "start", n)
    if ctx.deps.get("kill_in_call") == n:
        os.kill(os.getpid(), signal.SIGKILL)
    return f"paid {n}"


TOOLS = [look, lobes.tool(pay), lobes.tool(pay, name="refund", approval=True)]


def team(store):
    """Three levels, each with all the tools."""
    agent = lobes.Agent(name="bottom", tools=TOOLS)
    for name in ("middle", "top"):
        agent = lobes.Agent(name=name, tools=[*TOOLS, agent.as_tool(description="Helps.")], store=store)
    return agent


def steps_in(turn):
    for step in turn["steps"]:
        yield step
        yield from steps_in(step["child"]) if step.get("child") else ()


async def watched(stream, folder):
    async with stream:
        async for event in stream:
            if event.type == "tool_result":
                witness(folder, "result", event.id, event.text)
        return await stream.result()


async def finish(agent, job):
    """As a careful person would: a call whose first outcome is unknown is not approved again."""
    where = {"session": "s", "scope": "t"}
    stream = agent.stream(job["prompt"], deps=job, idempotency_key=job["prompt"], **where)
    while True:
        try:
            return await watched(stream, job["folder"])
        except lobes.ApprovalRequired as waiting:
            steps = [step for turn in (await agent.show(**where))["history"] for step in steps_in(turn)]
            unknown = [step["args"] for step in steps if step.get("status") == "unknown"]
            deny = [call for call in waiting.calls if call.args in unknown]
            approve = [call for call in waiting.calls if call not in deny]
            stream = agent.resume_stream(deps=job, approve=approve, deny=deny, **where)


def work(job):
    agent = team(job["store"]) if job.get("team") else lobes.Agent(tools=TOOLS, memory=True, store=job["store"])
    steps = itertools.count(1)

    def step(frame, event, argument):
        if frame.f_code.co_filename.startswith(HOME) and next(steps) == job["kill_at"]:
            os.kill(os.getpid(), signal.SIGKILL)

    if "kill_at" in job:
        threading.setprofile(step)
        sys.setprofile(step)
    result = asyncio.run(finish(agent, job))
    witness(job["folder"], "answer", result.output, next(steps))


if __name__ == "__main__":
    team(":memory:")  # What is loaded here, each child need not load again under a profiler.
    for line in sys.stdin:
        if "://" in json.loads(line)["store"]:
            import lobes.store.postgres
        if not (child := os.fork()):
            try:
                work(json.loads(line))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
