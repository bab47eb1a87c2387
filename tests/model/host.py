"""Forks a process for each job on stdin, and prints its id. Forking spares each one Python's and lobes's start.

A job is the arguments of the `lobes` command, or a call of the library. It leaves JOB.out, JOB.err and JOB.code.
"""

import asyncio
import contextlib
import json
import os
import runpy
import signal
import sys
import traceback
from importlib import import_module
from pathlib import Path

import lobes

PRELOADED = ("lobes.cli.run", "lobes.atom", "lobes.server.hosting", "aiohttp", "jsonschema", "yaml")


def check_for(style, nested):
    """It turns down each draft, after asking Claude if `nested` is a prompt."""

    def verdict(text):
        return "That is only a draft." if "Draft" in text else None

    def check_sync(text):
        if nested:
            lobes.Atom("claude/haiku").ask_sync(nested)
        return verdict(text)

    async def check(text):
        if nested:
            await lobes.Atom("claude/haiku").ask(nested)
        return verdict(text)

    return check_sync if style == "sync" else check


def call_library(style, file, store, method, args, options):
    def call(owner, *args):
        if style == "sync":
            return getattr(owner, f"{method}_sync")(*args, **options)
        return asyncio.run(getattr(owner, method)(*args, **options))

    if method == "costs":
        return call(lobes, store).to_json()
    if "check" in options:
        options["check"] = check_for(style, options["check"])
    try:
        value = call(lobes.Agent.load(file, store=store), *args)
    except lobes.ApprovalRequired as wait:
        return {"status": "waiting", "pending": [it.to_json() for it in wait.calls]}
    except lobes.LobesError as error:
        return {"status": "failed", "error": repr(error)}
    return {"status": "done"} | value.to_json() if isinstance(value, lobes.Result) else value


def work(job):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A test run in the background inherits SIG_IGN.
    for number, path in enumerate((os.devnull, f"{job['path']}.out", f"{job['path']}.err")):
        os.dup2(os.open(path, os.O_RDWR), number)
    code = 0
    try:
        if "command" in job:
            sys.argv[1:] = job["command"]
            runpy.run_module("lobes", run_name="__main__")
        else:
            print(json.dumps(call_library(**job["library"])))
    except KeyboardInterrupt:
        code = 130
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        traceback.print_exc()
        code = 70
    sys.stdout.flush()
    sys.stderr.flush()
    Path(f"{job['path']}.code").write_text(str(code))


if __name__ == "__main__":
    for name in PRELOADED:
        with contextlib.suppress(ImportError):
            import_module(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # No zombies, which would seem to hold their claims still.
    for line in sys.stdin:
        if not (child := os.fork()):
            try:
                work(json.loads(line))
            finally:
                os._exit(0)
        print(child, flush=True)
    os.killpg(os.getpid(), signal.SIGKILL)  # The test has ended, or died.
