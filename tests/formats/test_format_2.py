"""Every version opens and continues what format 2 wrote. Once that is released, the files in 2/ never change."""

import contextlib
import json
import shutil
import sqlite3
from decimal import Decimal
from pathlib import Path

import pytest
from support import format_1, format_2
from support.agents import thinking_sent
from support.format_1 import SCOPE

import lobes

FILES = Path(__file__).with_name("2")
EPISODE = (FILES / "episode.json").read_text(encoding="utf-8")
ANSWER = "Done, with 60 days of notice."


@pytest.fixture
def lead(claude):
    claude.retired_models = True
    lead = format_2.lead()
    shutil.copyfile(FILES / "store.db", lead.store.path)
    yield lead
    assert not claude.rejected


def test_it_has_the_schema_of_a_new_store(lead):
    def schema(agent):
        agent.sessions_sync()
        with contextlib.closing(sqlite3.connect(agent.store.path)) as db:
            return db.execute("SELECT name, sql FROM sqlite_master ORDER BY name").fetchall()

    assert schema(lead) == schema(lobes.Agent(store="new.db")), "a change of the schema needs a new format"


async def test_a_finished_team_is_whole_and_goes_on_with_its_thinking(lead, claude):
    repeat = await lead.run(
        "Refund me", attach=[format_2.CONTRACT], session="done", scope=SCOPE, idempotency_key="first"
    )
    assert (repeat.output, repeat.citations[0].title, claude.count) == (ANSWER, "Contract", 0)
    assert repeat.episode.log == lobes.Episode.loads(EPISODE).log
    [step] = (await lead.show("done", scope=SCOPE))["history"][0]["steps"][0]["child"]["steps"]
    assert (step["args"]["cents"], step["decision"]["args"]["cents"], step["decision"]["by"]) == (500, 400, "dana")
    claude.reply("Tomorrow.")
    result = await lead.run("When?", session="done", scope=SCOPE)
    assert len(thinking_sent(claude.requests[0])) == 2 and not result.notices


async def test_unfinished_turns_go_on(lead, claude):
    format_1.refunds.clear()
    claude.reply("Fine.", times=3)
    claude.reply(True)
    [call] = await lead.pending("parked", scope=SCOPE)
    await lead.resume("parked", scope=SCOPE, approve=[call.id])
    assert (call.source, format_1.refunds) == (("cashier",), [(7, 500)])
    [call] = await lead.pending("asking", scope=SCOPE)
    await lead.resume("asking", scope=SCOPE, results={call.id: "Paris"})
    assert claude.requests[-1].prompt == "Paris"
    assert (await lead.resume("queued", scope=SCOPE)).output is True


async def test_memory_rulings_answers_and_spend_are_kept(lead, claude):
    assert (await lobes.costs(store="shop.db")).total.cost.total == Decimal((FILES / "bill.txt").read_text())
    assert [it.text for it in await lead.memory.list(scope=SCOPE, query="zurich")] == ["Orders ship from Zürich."]
    found = await format_1.panel().decisions(search="globex")
    assert {it.id: (it.position, it.automatic) for it in found} == {
        "agreed": ("approve", True),
        "ruled": ("reject", False),
    }
    assert await format_1.job() == ["Blue", "Pear"] and claude.count == 0


async def test_the_episode_is_whole_and_goes_on(claude):
    episode = lobes.Episode.loads(EPISODE)
    assert json.loads(episode.dumps())["log"] == json.loads(EPISODE)["log"]
    claude.reply("Tomorrow.")
    result = await lobes.Atom().ask("When?", on=episode)
    assert [it.output for it in result.episode.exchanges] == [ANSWER, "Tomorrow."]
