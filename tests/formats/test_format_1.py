"""Every version opens and continues what format 1 wrote. The files in 1/ never change."""

import contextlib
import json
import shutil
import sqlite3
from decimal import Decimal
from pathlib import Path

import pytest
from support import format_1 as made
from support.agents import blocks, thinking_sent
from support.format_1 import SCOPE
from support.panels import respond
from support.wire import png

import lobes
from lobes.store.format import FOLDER

FILES = Path(__file__).with_name("1")
EPISODE = (FILES / "episode.json").read_text(encoding="utf-8")
EXCHANGE = "Where is order 7?", "It has shipped."


@pytest.fixture
def agent(claude):
    claude.retired_models = True
    agent = made.agent()
    shutil.copyfile(FILES / "store.db", agent.store.path)
    yield agent
    assert not claude.rejected


def test_the_scripts_of_format_1_build_the_stored_schema():
    def schema(db):
        return db.execute("SELECT name, sql FROM sqlite_master ORDER BY name").fetchall()

    stored_at = (FILES / "store.db").as_uri() + "?immutable=1"
    with (
        contextlib.closing(sqlite3.connect(":memory:")) as built,
        contextlib.closing(sqlite3.connect(stored_at, uri=True)) as stored,
    ):
        for script in sorted((FOLDER / "1").glob("*.sql")):
            built.executescript(script.read_text(encoding="utf-8"))
        assert schema(built) == schema(stored), "format 1 is fixed: put the change in formats/2"


async def test_a_finished_session_is_whole_and_goes_on_with_its_thinking(agent, claude):
    stored = await agent.episode("done", scope=SCOPE)
    assert stored.log == lobes.Episode.loads(EPISODE).log
    repeat = await agent.run(EXCHANGE[0], attach=png(), session="done", scope=SCOPE, idempotency_key="first")
    assert (repeat.output, claude.count) == (EXCHANGE[1], 0)
    claude.reply("Tomorrow.")
    result = await agent.run("When will it come?", session="done", scope=SCOPE)
    assert [it.output for it in result.episode.exchanges] == [EXCHANGE[1], "Tomorrow."]
    assert len(thinking_sent(claude.requests[0])) == 2 and not result.notices


async def test_a_parked_call_can_be_approved_and_runs_once(agent, claude):
    made.refunds.clear()
    assert {it.id: it.status for it in await agent.sessions(scope=SCOPE)} == {"done": "done", "parked": "waiting"}
    [call] = await agent.pending("parked", scope=SCOPE)
    claude.reply("Refunded.")
    result = await agent.resume("parked", scope=SCOPE, approve=[call.id])
    assert (result.output, made.refunds, result.usage.requests) == ("Refunded.", [(7, 500)], 2)


async def test_memory_is_listed_found_and_deleted(agent):
    learnt, given = await agent.memory.list(scope=SCOPE)
    assert (given.author, given.text) == ("owner", "Orders ship from Zürich.")
    assert (learnt.author, learnt.text) == ("model", "Prefers parcels to letters.")
    assert await agent.memory.list(scope=SCOPE, query="zurich") == [given]
    assert await agent.memory.add(given.text, scope=SCOPE) == given
    assert await agent.memory.delete(given.id, scope=SCOPE) == ["done", "parked"]


async def test_a_panel_keeps_its_rulings_and_what_they_taught(agent, claude):
    panel = made.panel()
    agreed, ruled = await panel.get("agreed"), await panel.get("ruled")
    assert (agreed.position, agreed.automatic, agreed.item["percent"]) == ("approve", True, 12.5)
    assert [(it.position, it.by, it.note) for it in ruled.rulings] == [
        ("approve", "dana", ""),
        ("reject", "dana", "Too deep."),
    ]
    assert [it.id for it in await panel.queue()] == ["waiting"]
    await panel.resolve("waiting", "reject")
    assert {id: (it.agreed, it.ruled) for id, it in (await panel.trust()).items()} == {"risk": (0, 2), "cost": (2, 2)}
    claude.reply(respond("approve"), times=2)
    assert (await panel.process({"id": "new"})).position == "approve"


async def test_a_job_asks_only_for_its_new_row(agent, claude):
    claude.reply("Oak")
    assert await made.job([*made.PROMPTS, "Name a tree"]) == ["Blue", "Pear", "Oak"]
    assert claude.count == 1


async def test_spend_is_exact(agent):
    total = (await lobes.costs(store="shop.db")).total
    assert (total.usage.requests, total.usage.input_tokens, total.usage.output_tokens) == (11, 1100, 110)
    assert total.cost.total == Decimal("0.0066")


async def test_the_episode_is_whole_and_goes_on(claude):
    episode = lobes.Episode.loads(EPISODE)
    assert json.loads(episode.dumps())["log"] == json.loads(EPISODE)["log"]
    assert [(it.input, it.output) for it in episode.exchanges] == [EXCHANGE]
    claude.reply("Tomorrow.")
    assert len((await lobes.Atom().ask("When will it come?", on=episode)).episode.exchanges) == 2
    assert [len(blocks(claude.requests[0], kind)) for kind in ("image", "tool_use", "tool_result")] == [1, 2, 2]
