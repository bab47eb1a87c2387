"""Each feature through the command and over HTTP, on an input of the usual size and on one ten times as large.

The model answers at once, so the times are lobes's own, with Claude Code's for a Repl. A command is timed from its
start to its exit, on a store that exists already.
"""

import asyncio
import itertools
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from lobes.testing import simulated

from . import mock, work
from .figures import Figure
from .serve import PANEL, client, serving
from .start import LOBES
from .workers import TOOL

ROUNDS, REQUESTS = 3, 30
SENTENCE = "The customer asks for a discount on a renewal. "
_ids = (f"id-{number}" for number in itertools.count())


def measure():
    with tempfile.TemporaryDirectory() as scratch, mock.serving() as model:
        folder = Path(scratch)
        (folder / "manual.py").write_text(TOOL)
        (folder / "reader.md").write_text(f"---\nmodel: {work.MODEL}\nmax_turns: 200\ntools: [manual:read_page]\n---\n")
        (folder / "deals.toml").write_text('[strategy]\nkind = "unanimous"\n' + PANEL)
        for what, usual, timed in (
            ("`lobes run`, {} tool calls", 10, run),
            ("`lobes panel process`, {} items and three reviewers", 100, process),
            ("`lobes code ask`, {} files read", 3, code),
            ("A panel over HTTP, one item of {} sentences", 40, post_item),
            ("The chat route, one message after {} others", 20, chat),
        ):
            small, large = (timed(folder, model, size) for size in (usual, 10 * usual))
            yield Figure(what.format(usual), "ms", small)
            yield Figure(what.format(f"{10 * usual:,}"), "ms", large)
            yield Figure("The second over the first", "x", large / small, target=10)


def command(folder, url, words, expected):
    """The milliseconds that it takes. It must print `expected`."""
    began, environment = time.perf_counter(), os.environ | {"ANTHROPIC_BASE_URL": url}
    arguments = [LOBES, *words.split(), "--store", "commands.db"]
    done = subprocess.run(arguments, cwd=folder, env=environment, input="", capture_output=True, text=True)
    assert done.returncode == 0 and expected in done.stdout, done
    return (time.perf_counter() - began) * 1000


def warm_median(once):
    return statistics.median([once() for _ in range(1 + ROUNDS)][1:])


def run(folder, model, calls):
    url = f"{model}/loop/{calls}/burst"
    return warm_median(lambda: command(folder, url, f"run reader.md Read. --session {next(_ids)}", work.DONE))


def process(folder, model, items):
    def once():
        ids = list(itertools.islice(_ids, items))
        (folder / "items.csv").write_text("id,text\n" + "".join(f"{id},{SENTENCE}\n" for id in ids))
        return command(folder, f"{model}/vote/1/burst", "panel process deals.toml items.csv", ids[-1])

    return warm_median(once)


def code(folder, _, reads):
    (project := folder / "project").mkdir(exist_ok=True)

    def once():
        for number in range(reads):
            (path := project / f"page{number}.txt").write_text(work.page(number))
            claude.call("Read", file_path=str(path))
        claude.reply(work.DONE)
        return command(folder, claude.url, f"code ask Read. --cwd project --model {work.MODEL}", work.DONE)

    with simulated() as claude:
        return warm_median(once)


async def post(http, url, body, expected):
    began = time.perf_counter()
    async with http.post(url, json=body) as response:
        assert expected in (text := await response.text()) and response.status == 200, text
    return (time.perf_counter() - began) * 1000


def post_item(folder, model, sentences):
    async def items(url):
        async with client() as http:
            bodies = [{"id": next(_ids), "text": SENTENCE * sentences} for _ in range(REQUESTS)]
            return [await post(http, f"{url}/v1/panels/deals/items", it, '"automatic":true') for it in bodies]

    with serving(folder, "served.db", f"{model}/vote/1/burst") as url:
        return statistics.median(asyncio.run(items(url)))


def chat(folder, model, earlier):
    """As `useChat` does, each request carries all the messages so far."""

    async def talk(url):
        body, times = {"id": next(_ids), "messages": []}, []
        async with client() as http:
            for _ in range(earlier // 2 + 5):
                body["messages"].append(message("user", SENTENCE))
                times.append(await post(http, f"{url}/v1/agents/reader/chat", body, work.DELTA))
                body["messages"].append(message("assistant", work.DELTA * 20))
        return times[-9:]

    with serving(folder, "served.db", f"{model}/text/20/burst") as url:
        return statistics.median(asyncio.run(talk(url)))


def message(role, text):
    return {"id": next(_ids), "role": role, "parts": [{"type": "text", "text": text}]}
