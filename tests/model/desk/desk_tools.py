"""The clerk's tools. Each notes what it really did in a file, and then stops at a trap if the test has set one."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

import lobes


def _file(run, name):
    return Path(os.environ["DESK_RECORDS"], run, name)


def _write(run, n):
    with open(_file(run, "writes"), "a") as file:
        print(n, file=file)


def _finish(run, n):
    with contextlib.suppress(FileNotFoundError):
        sprung = _file(run, f"tool {n}.trap").rename(_file(run, f"tool {n}.sprung"))
        while sprung.exists():
            time.sleep(0.005)
    return f"ok {n}"


@lobes.tool(read_only=True)
async def look(run: str, n: int) -> str:
    return await asyncio.to_thread(_finish, run, n)


@lobes.tool(read_only=True)
async def research(run: str, n: int) -> str:
    found = await lobes.Atom("claude/opus").ask(f"Task {run}/{n}.")
    return f"{await look(run, n)} {found.output}"


def pay(run: str, n: int) -> str:
    _write(run, n)
    return _finish(run, n)


@lobes.tool(approval=True)
async def refund(run: str, n: int) -> str:
    return await asyncio.to_thread(pay, run, n)


def publish(run: str, n: int) -> str:
    _write(run, n)
    text = lobes.Atom("claude/haiku").ask_sync(f"Task {run}/{n}.")
    return f"{_finish(run, n)} {text.output}"


def decline(run: str, n: int) -> str:
    raise lobes.ToolError("Not today.")


def charge(run: str, n: int) -> str:
    pay(run, n)
    raise (TimeoutError, ConnectionResetError, KeyError)[n % 3]("the bank did not answer")


TOOLS = [look, research, pay, refund, publish, decline, charge]
