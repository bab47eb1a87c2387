"""Requests that run at the same time, or that follow a change, pay for a prefix once."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.caching import RULES, TWELVE_MINUTES, document, look, marks

import lobes
from lobes.testing import Call, Reply, ServerCall
from lobes.wire.caching import flights
from lobes.wire.caching.memory import MEMORY

MOMENT = 0.03


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def writes(claude, start=0):
    return sum(request.usage["cache_creation_input_tokens"] > 1000 for request in claude.requests[start:])


async def test_calls_at_once_write_each_shared_prefix_once(claude):
    claude.reply("Yes.", times=None, delay=MOMENT)
    atom = lobes.Atom(briefs=RULES)
    await asyncio.gather(*(atom.ask(f"Question {n}", attach=[document(n % 2)]) for n in range(8)))
    assert writes(claude) == 2
    assert sum(not request.usage["cache_read_input_tokens"] for request in claude.requests) == 1
    assert not flights.sending


async def test_each_burst_writes_once_however_familiar_its_briefs(claude):
    claude.reply("Yes.", times=None, delay=MOMENT)
    for burst in range(3):
        await asyncio.gather(*(lobes.Atom(briefs=RULES).ask(f"Question {burst} {n}") for n in range(6)))
        claude.advance(10 * TWELVE_MINUTES)
    assert writes(claude) == 3


def test_threads_with_loops_of_their_own_take_turns_too(claude):
    claude.reply("Yes.", times=None, delay=0.2)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: asyncio.run(lobes.Atom(briefs=RULES).ask(f"Question {n}")), range(4)))
    assert writes(claude) == 1


async def test_a_prompt_that_is_already_in_flight_is_worth_writing(claude):
    claude.reply("Yes.", times=None, delay=MOMENT)
    await asyncio.gather(*(lobes.Atom().ask(RULES) for _ in range(6)))
    assert writes(claude) == 1
    assert sum(bool(request.usage["cache_read_input_tokens"]) for request in claude.requests) == 4


@pytest.mark.parametrize("why", ["streamed", "the endpoint caches nothing", "the wait is over"])
async def test_no_call_waits_in_vain_or_while_it_is_watched(claude, monkeypatch, why):
    async def ask(number):
        if why != "streamed":
            return await atom.ask(f"Question {number}")
        async with atom.stream(f"Question {number}") as stream:
            return await stream.result()

    atom = lobes.Atom(briefs=RULES)
    monkeypatch.setattr("lobes.wire.source.WAIT_SECONDS", MOMENT if why == "the wait is over" else 600)
    if why == "the endpoint caches nothing":
        claude.reply(Reply("Yes.", usage={"cache_creation_input_tokens": 0}))
        await ask(0)
    claude.reply("Slowly.", when="Question 1", delay=600)
    claude.reply("Yes.", when="Question 2")
    first = asyncio.create_task(ask(1))
    while not any(request.prompt == "Question 1" for request in claude.requests):
        await asyncio.sleep(0.005)
    assert (await ask(2)).output == "Yes."
    first.cancel()
    await asyncio.wait([first])


async def test_the_others_go_on_when_the_writer_is_cancelled(claude, monkeypatch):
    monkeypatch.setattr("lobes.wire.source.WAIT_SECONDS", 600)
    claude.reply("Slowly.", when="Question 0", delay=600)
    claude.reply("Yes.", times=None)
    first, second, third = (asyncio.create_task(lobes.Atom(briefs=RULES).ask(f"Question {n}")) for n in range(3))
    while not claude.requests:
        await asyncio.sleep(0.005)
    second.cancel()
    first.cancel()
    assert (await third).output == "Yes." and not flights.sending


async def test_a_map_writes_its_briefs_whatever_earlier_briefs_did(claude):
    claude.reply("Yes.", times=None)
    for number in range(5):
        [_ async for _ in lobes.Atom(briefs=f"{number} {RULES}").map(["a"])]
    assert writes(claude) == 5


async def test_a_map_of_a_list_sees_past_the_rows_in_hand(claude):
    claude.reply("Yes.", times=None)
    prompts = [lobes.Prompt(question, attach=[document(n)]) for question in ("Who?", "When?") for n in range(5)]
    [_ async for _ in lobes.Atom().map([*prompts, lobes.Prompt("Why?", attach=[document("other")])], concurrency=1)]
    assert [bool(it.usage["cache_read_input_tokens"]) for it in claude.requests[:10]] == [False] * 5 + [True] * 5


async def test_all_of_many_shared_attachments_are_read(claude):
    claude.reply("Yes.", times=None)
    examples = [document(n, 200 - n) for n in range(12)]
    for number in range(3):
        last = await lobes.Atom().ask("Which is it like?", attach=[*examples, document(f"case {number}", 10)])
    assert last.usage.input_tokens + last.usage.cache_write_tokens < 200


async def test_the_message_of_a_paused_turn_gets_no_mark(claude):
    claude.reply([ServerCall("web_search", query="tea")])
    claude.reply("Yes.")
    await lobes.Agent(system=RULES, tools=[{"type": "web_search_20250305", "name": "web_search"}]).run("Look.")
    last = claude.requests[-1]["messages"][-1]
    assert last["role"] == "assistant" and "cache_control" not in str(last)


async def test_instructions_that_change_under_a_session_are_paid_for_once_and_reported(claude):
    claude.reply("Yes.", times=None)
    results = [
        await lobes.Agent(system=f"{RULES}The secret is {number}.", store="s.db").run("Hi", session="s")
        for number in range(4)
    ]
    assert [result.usage.input_tokens for result in results] == [0] * 4
    (notice,) = [notice for result in results for notice in result.notices]
    assert "keeps changing (line 301)" in notice and "secret" not in notice


@pytest.mark.parametrize("model", ["claude/sonnet", "claude-haiku-4-5"])
async def test_a_history_is_not_written_to_be_summarised(claude, model):
    claude.reply("Yes.", times=None)
    agent = lobes.Agent(model, system=RULES * 2, tools=[look], compact_at=14_000, store="s.db")
    for number in range(5):
        await agent.run(f"{number} {RULES}", session="s")
    summaries = [it for it in claude.requests if it.get("compaction") or it.get("tool_choice")]
    assert summaries and not any(it.usage["cache_creation_input_tokens"] for it in summaries)


async def test_a_long_loop_leaves_what_the_next_turn_needs(claude):
    claude.reply(lambda it: Call("look", word="it") if len(claude.requests) < 12 else "Yes.", times=None)
    agent = lobes.Agent(system=RULES, tools=[look], store="s.db")
    await agent.run("Look.", session="s")
    assert len(MEMORY.sightings) < 9 and writes(claude, 1) == 0
    MEMORY.clear()
    claude.advance(TWELVE_MINUTES)
    await agent.run("Thanks.", session="s")
    assert marks(claude.requests[-1])[-1] == ("text", "1h")


async def test_a_prompt_that_proves_too_small_gets_no_more_marks(claude):
    claude.reply("Yes.", times=None)
    atom = lobes.Atom("claude/sonnet", briefs=RULES[:1500])
    for prompt in ("One", "Two", RULES):
        await atom.ask(prompt)
    assert [bool(marks(request)) for request in claude.requests] == [True, False, True]


@pytest.mark.parametrize("gap", [20, TWELVE_MINUTES])
@pytest.mark.parametrize("memory_is_full", [False, True])
async def test_an_episode_of_examples_is_read_by_every_question_on_it(claude, monkeypatch, gap, memory_is_full):
    claude.reply("Yes.", times=None)
    if memory_is_full:
        monkeypatch.setattr("lobes.wire.caching.plan.MAX_SIGHTINGS", 6)
        for number in range(6):
            await lobes.Atom(briefs=f"{number} {RULES}").ask("Hi")
    examples = lobes.Episode.from_messages([{"role": "user", "content": RULES}, {"role": "assistant", "content": "OK"}])
    usages = []
    for number in range(8):
        usages.append((await lobes.Atom().ask(f"Question {number}. {RULES}", on=examples)).usage)
        claude.advance(gap)
    assert all(usage.cache_read_tokens > 2000 and not usage.cache_write_tokens for usage in usages[3:])


@pytest.mark.parametrize("before_turn", [2, 3])
async def test_forks_in_new_processes_read_the_history_that_they_share(claude, before_turn):
    claude.reply("Yes.", times=None)
    agent = lobes.Agent(store="s.db")
    await agent.run("Read it.", attach=[document("offer")], session="s")
    await agent.run("Thanks.", session="s")
    for number in range(12):
        claude.advance(TWELVE_MINUTES)
        MEMORY.clear()
        await agent.fork("s", before_turn=before_turn, to=str(number))
        await agent.run(f"Question {number}", session=str(number))
    assert all(request.usage["cache_read_input_tokens"] > 3000 for request in claude.requests[3:])


async def test_a_quiet_process_goes_on_reading_what_a_busy_one_keeps_cached(claude):
    async def ask(number):
        return await lobes.Atom(briefs=RULES).ask(f"Question {number}")

    claude.reply("Yes.", times=None)
    quiet = {}
    for number in range(6):
        claude.advance(10 * TWELVE_MINUTES)
        MEMORY.clear()
        await ask(number)
        MEMORY.clear()
        for name, table in quiet.items():
            getattr(MEMORY, name).update(table)
        assert (await ask(number)).usage.cache_read_tokens > 2000
        quiet = {name: dict(table) for name, table in vars(MEMORY).items()}
