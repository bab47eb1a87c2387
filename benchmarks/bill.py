"""What the 100-turn tool loop is billed, by the simulator's prompt cache and the list prices."""

import contextlib
import re
import tempfile

import lobes
from lobes.core.models import find
from lobes.testing import Call, Simulator

from . import work
from .contest import compared, contest
from .figures import Figure

TURNS = 100


def reader(every=TURNS):
    """Reads the next page, and answers after every so many. It keeps no state."""

    def reply(request):
        page = re.search(r"Line of page (\d+)", str(request.results))
        asked = re.search(r"from page (\d+)", request.prompt)
        read = int(page[1]) if page else int(asked[1]) - 1 if asked else 0
        return work.DONE if page and read % every == 0 else Call("read_page", number=read + 1)

    return reply


def measure():
    with contest() as run:
        for cached, setting, target in ((False, "default settings", 10), (True, "peers opted in to caching", None)):
            bills = {}
            for name in ("lobes", "SDK", "pydantic-ai", "LangChain"):
                with Simulator(record=False) as simulator:
                    simulator.reply(reader(), times=None)
                    run("full_history_loop", 0, only=[name], url=simulator.url, cached=cached)
                    assert simulator.count == TURNS + 1
                    bills[name] = {"dollars": float(simulator.bill)}
            yield compared(f"Bill for 100 turns, {setting}", "$", bills, "dollars", target)
    yield Figure("With a restart, a new fact and a new tool: over perfect caching", "%", over_perfect(), target=10)


def over_perfect():
    def bookmark(page: int) -> str:
        """Mark a page."""
        return "Marked."

    def agent(*more_tools):
        claude = lobes.Claude(work.MODEL, base_url=simulator.url)
        persona = "You read manuals with care. " * 300
        return lobes.Agent(claude, persona=persona, tools=[work.read_page, *more_tools], memory=True, store="bill.db")

    with Simulator() as simulator, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        simulator.reply(reader(every=TURNS // 4), times=None)
        where = {"session": "one", "scope": "reader"}
        agent().run_sync("Read from page 1.", **where)
        agent().run_sync("Read from page 26.", **where)  # A new object, which knows only the store.
        agent().memory.add_sync("The reader prefers metric units.", scope="reader")
        agent().run_sync("Read from page 51.", **where)
        agent(bookmark).run_sync("Read from page 76.", **where)
        assert simulator.count == TURNS + 4 and not simulator.rejected

        # Perfect: each request reads all of the one before it, and writes only what is new.
        price, perfect, before = find(work.MODEL).price, 0, 0
        for usage in (request.usage for request in simulator.requests):
            prompt = usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
            perfect += before * price.cache_read + (prompt - before) * price.cache_write_5m
            perfect += usage["output_tokens"] * price.output
            before = prompt
        return float(simulator.bill / (perfect / 1_000_000) - 1) * 100
