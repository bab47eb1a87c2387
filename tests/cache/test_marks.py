"""Where marks go, and all that must not depend on them."""

import json
import random
import sqlite3
import subprocess
from decimal import Decimal

import pytest
from support.caching import RULES, TWELVE_MINUTES, document, look, marks
from support.command import COMMAND
from support.panels import respond

import lobes
from lobes.testing import Call
from lobes.testing.server.prompt import flatten
from lobes.wire.caching import memory
from lobes.wire.caching.memory import MEMORY


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def asked_slowly(claude, model, times=3):
    claude.reply("Yes.", times=None)
    for number in range(times):
        await lobes.Atom(model, briefs=RULES).ask(f"Question {number}")
        claude.advance(TWELVE_MINUTES)
    return [marks(request) for request in claude.requests]


@pytest.mark.parametrize(
    ("cache", "lifetimes"),
    [(True, ["5m", "1h", "1h"]), ("1h", ["1h", "1h", "1h"]), ("5m", ["5m", "5m", None]), (False, [None] * 3)],
)
async def test_the_lifetime_is_chosen_unless_it_is_pinned(claude, cache, lifetimes):
    sent = await asked_slowly(claude, lobes.Claude(cache=cache))
    assert sent == [[("preamble", it)] if it else [] for it in lifetimes]


async def test_a_price_that_makes_writes_too_dear_stops_them(claude):
    price = lobes.Price(input=1, output=5, cache_read="0.9", cache_write_5m=3, cache_write_1h=6)
    assert await asked_slowly(claude, lobes.Claude(price=price)) == [[], [], []]


async def test_a_prompt_below_the_minimum_is_neither_marked_nor_remembered(claude):
    claude.reply("Yes.", times=None)
    for _ in range(3):
        await lobes.Atom(briefs="Be brief.").ask("Hello")
    assert not any(map(marks, claude.requests)) and not MEMORY.sightings


async def test_an_endpoint_that_refuses_the_hour_is_not_asked_for_it_again(claude):
    claude.fail(400, "cache_control.ttl: Extra inputs are not permitted", when=lambda it: "1h" in str(it), times=1)
    sent = await asked_slowly(claude, lobes.Claude(), times=4)
    assert [request.status for request in claude.requests] == [200, 400, 200, 200, 200]
    assert "1h" not in str(sent[2:])


async def test_a_budget_allows_for_the_dearer_write(claude):
    async def is_refused(cache):
        try:
            await lobes.Agent(lobes.Claude("claude/sonnet", cache=cache), system=RULES, **settings).run("Hi")
        except lobes.LimitError:
            return True
        return False

    claude.reply("Yes.", times=None)
    settings = {"max_tokens": 100, "budget": Decimal("0.03")}
    assert not await is_refused(True)
    claude.advance(TWELVE_MINUTES)
    assert await is_refused(True) and not await is_refused("5m")


@pytest.mark.parametrize("seed", range(4))
async def test_the_marks_are_valid_and_the_model_sees_the_same(claude, seed):
    """Many attachments, tools that carry a mark of their own, branches and any gaps."""

    async def conversation(cache):
        draw, start = random.Random(seed), len(claude.requests)
        own = (
            {"definition": {"cache_control": {"type": "ephemeral", "ttl": ["5m", "1h"][seed % 2]}}} if seed < 2 else {}
        )
        tools = [lobes.tool(look, **own), {"type": "web_search_20250305", "name": "web_search"}]
        agent = lobes.Agent(lobes.Claude(cache=cache), system=RULES, tools=tools)
        episodes = [None]
        for number in range(12):
            claude.advance(draw.choice([5, 5, TWELVE_MINUTES, 9000]))
            attach = [document(draw.choice("ab"), draw.choice([1, 200])) for _ in range(draw.choice([0, 1, 3, 12]))]
            episodes.append((await agent.run(f"Q{number}", attach=attach, on=draw.choice(episodes[-3:]))).episode)
        shown = ("text", "document", "tool_result")
        return [
            [part.block.get("content") or part.digest for part in flatten(request) if part.kind in shown]
            for request in claude.requests[start:]
        ]

    claude.reply(lambda request: "Yes." if request.results else Call("look", word="it"), times=None)
    assert await conversation(True) == await conversation(False)
    assert not claude.rejected and any(request.usage["cache_read_input_tokens"] for request in claude.requests)


async def test_a_shared_document_before_one_of_its_own_is_read(claude):
    claude.reply("Yes.", times=None)
    for number in range(6):
        last = await lobes.Atom().ask("Do they agree?", attach=[document("policy"), document(f"claim {number}")])
    assert last.usage.cache_read_tokens > 3000


@pytest.mark.parametrize("job", [{}, {"job": "contracts", "store": "s.db"}])
async def test_map_writes_each_shared_document_once_and_no_other(claude, job):
    claude.reply("Yes.", times=None, delay=0.02)
    names = [*"abc" * 4, *"uvwxyz"]
    prompts = [lobes.Prompt(f"Question {number}", attach=[document(name)]) for number, name in enumerate(names)]
    usages = [row.result.usage async for row in lobes.Atom().map(prompts, **job)]
    assert sum(bool(usage.cache_write_tokens) for usage in usages[:12]) == 3
    assert sum(bool(usage.cache_read_tokens) for usage in usages[:12]) == 9
    assert not any(usage.cache_write_tokens for usage in usages[12:])


async def test_a_job_replays_whatever_marks_would_now_be_chosen(claude):
    async def cost(cache):
        atom = lobes.Atom(lobes.Claude(cache=cache), briefs=RULES)
        return [row.result.cost.total async for row in atom.map(["a", "b"], job="j", store="s.db")]

    claude.reply("Yes.", times=2)
    first, known = await cost(True), dict(MEMORY.sightings)
    claude.advance(TWELVE_MINUTES)
    assert first == await cost(True) == await cost("1h") == await cost(False)
    assert claude.count == 2 and dict(MEMORY.sightings) == known


async def test_a_changing_start_stops_the_writes_and_is_reported_without_its_text(claude):
    claude.reply("Yes.", times=None)
    systems = [f"{RULES}The secret is {number}.\n{RULES}" for number in range(5)]
    results = [
        await lobes.Agent(system=system, store="s.db").run("Hi", session=str(n)) for n, system in enumerate(systems)
    ]
    assert [bool(result.usage.cache_write_tokens) for result in results] == [True, True, False, False, False]
    (notice,) = results[-1].notices
    assert "the system prompt (line 301)" in notice and "secret" not in notice


async def test_briefs_that_differ_by_design_give_no_notice(claude):
    claude.reply("Yes.", times=None)
    assert not any([(await lobes.Atom(briefs=RULES * times).ask("Hi")).notices for times in range(1, 7)])


async def test_what_one_scope_attached_does_not_show_in_the_marks_of_another(claude):
    async def marks_for(guess):
        MEMORY.clear()
        agent = lobes.Agent(system=RULES)
        for name in ("w", "x", "y", "offer"):
            await agent.run("Read it.", attach=[document(name)], scope="ann")
        await agent.run("Read it.", attach=[document(guess)], scope="bob")
        return marks(claude.requests[-1])

    claude.reply("Yes.", times=None)
    assert await marks_for("offer") == await marks_for("other") == [("preamble", "5m")]


@pytest.mark.parametrize("what", [{"session": "s", "scope": "ann"}, {"scope": "ann"}])
async def test_the_notes_hold_no_text_and_go_with_an_erase(claude, what):
    claude.reply("Yes.", times=None)
    agent = lobes.Agent(system=RULES, store="s.db")
    await agent.run("Read it.", attach=[document("offer")], session="s", scope="ann")
    private = list(MEMORY.sightings)[1:]
    await agent.run("Hello", session="s", scope="bob")

    def stored():
        with sqlite3.connect(agent.store.path) as db:
            return str(db.execute("SELECT about FROM sessions").fetchall())

    assert len(private) == 2 and all(key in stored() for key in private)
    assert "clause" not in stored() + str(vars(MEMORY)) and "house" not in stored() + str(vars(MEMORY))
    await agent.erase(**what)
    assert not any(key in stored() or key in MEMORY.sightings for key in private)


async def test_what_is_remembered_is_bounded(claude, monkeypatch):
    monkeypatch.setattr("lobes.wire.caching.plan.MAX_SIGHTINGS", 40)
    claude.reply("Yes.", times=None)
    agent = lobes.Agent(store="s.db")
    for number in range(6):
        await agent.run("Read.", attach=[document(f"{number} {it}", 50) for it in range(10)], session=str(number))
    assert len(MEMORY.sightings) == 40
    trail = memory.Trail(keys=dict.fromkeys(list(MEMORY.sightings)[-memory.MAX_STORED :]))
    assert len(json.dumps(MEMORY.notes(trail))) < 2_500


@pytest.mark.slow
@pytest.mark.parametrize("command", [["ask", "--brief", "rules.txt"], ["run", "clerk.md"]])
def test_each_process_learns_from_those_before_it(claude, tmp_path, command):
    (tmp_path / "rules.txt").write_text(RULES)
    (tmp_path / "clerk.md").write_text(RULES)
    claude.reply("Yes.", times=None)
    for number in range(3):
        subprocess.run([*COMMAND, *command, f"Question {number}", "--store", "s.db"], check=True, input=b"")
        claude.advance(TWELVE_MINUTES)
    assert [marks(request)[0] for request in claude.requests] == [("preamble", it) for it in ("5m", "1h", "1h")]
    assert claude.requests[-1].usage["cache_read_input_tokens"] > 2000


@pytest.mark.parametrize("kind", ["job", "panel"])
async def test_a_script_with_a_job_or_a_panel_learns_from_its_earlier_runs(claude, tmp_path, kind):
    claude.reply(respond("approve") if kind == "panel" else "Yes.", times=None)
    for number in range(3):
        MEMORY.clear()  # As in a new process.
        if kind == "panel":
            panel = lobes.Panel([lobes.Reviewer("r", system=RULES)], store=tmp_path / "s.db")
            await panel.process({"id": number})
        else:
            rows = lobes.Atom(briefs=RULES).map([f"Row {number}"], job=f"j{number}", store=tmp_path / "s.db")
            [_ async for _ in rows]
        claude.advance(TWELVE_MINUTES)
    assert [marks(request)[0][1] for request in claude.requests] == ["5m", "1h", "1h"]
    assert claude.requests[-1].usage["cache_read_input_tokens"] > 2000
