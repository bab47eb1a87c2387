"""A process remembers the logs that it has answered from. That never changes what is sent."""

import random
import subprocess
import sys

import pytest

import lobes
from lobes.agent.recent import MIN_ENTRIES
from lobes.core.log import Entry
from lobes.core.models import resolve
from lobes.wire import Transcript


def history(word):
    said = [(role, f"{word} {number}") for number in range(MIN_ENTRIES) for role in ("user", "assistant")]
    return lobes.Episode.from_messages({"role": role, "content": text} for role, text in said)


def random_turn(chance, number):
    text, upload = {"type": "text", "text": f"Message {number}"}, {"type": "container_upload", "file_id": f"f{number}"}
    yield Entry("user", content=[upload, text] if chance.random() < 0.2 else [text])
    if chance.random() < 0.1:
        tools = [{"name": f"tool{number}", "input_schema": {"type": "object"}}]
        added = [{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tools[0]}}]
        yield Entry("setup", system="Be brief.", tools=tools, appended=added)
    if chance.random() < 0.7:
        search = [{"type": "server_tool_use", "id": f"s{number}", "name": "web_search", "input": {}}]
        content = [text, *(search if chance.random() < 0.05 else ())]
        yield Entry(
            "reply", message={"content": content, "model": chance.choice(["claude-sonnet-5-6"] * 3 + ["other"])}
        )
    yield chance.choice([Entry("rejected"), *(Entry("status", status=it) for it in ("done", "done", "cancelled"))])


def what_it_sends(it):
    return it.tools, it.closed, it.tail(), it.betas, it.current, it.previous, it.previous_end, it.needs_container


@pytest.mark.parametrize("known_endpoint", [True, False])
def test_a_transcript_that_followed_earlier_turns_sends_what_a_new_one_does(known_endpoint):
    model = resolve("claude-sonnet-5-6")
    for seed in range(100):
        chance, log, old = random.Random(seed), [], Transcript(model, known_endpoint)
        for entry in (entry for number in range(12) for entry in random_turn(chance, number)):
            log.append(entry)
            if entry.kind == "user" and chance.random() < 0.8:
                old.follow(log)
                (new := Transcript(model, known_endpoint)).follow([Entry.loads(it.dumps()) for it in log])
                assert what_it_sends(old) == what_it_sends(new), seed


async def test_a_message_sees_what_another_process_added_erased_or_wrote_anew(api, tmp_path):
    api.reply("Noted.", times=None)
    agent = lobes.Agent(name="a", store=(store := tmp_path / "s.db"))

    def elsewhere(code):
        start = f"import lobes; agent = lobes.Agent(name='a', store={str(store)!r}); "
        subprocess.run([sys.executable, "-c", start + code], check=True)

    async def sent():
        await agent.run("And now?", session="s")
        return str(api.requests[-1]["messages"])

    await agent.run("Hello", session="s", on=history("apple"))
    await sent()
    elsewhere("agent.run_sync('From afar', session='s')")
    assert "apple 0" in (request := await sent()) and "From afar" in request

    (tmp_path / "pear.json").write_text(history("pear").dumps())
    pears = f"lobes.Episode.loads(open({str(tmp_path / 'pear.json')!r}).read())"
    elsewhere(f"agent.erase_sync('s'); agent.run_sync('Hello', session='s', on={pears})")
    assert "pear 0" in (request := await sent()) and "apple" not in request


@pytest.mark.parametrize("harm", ["UPDATE entries SET entry = CAST(entry || '0' AS BLOB)", "DELETE FROM entries"])
async def test_damage_to_a_log_that_is_remembered_is_noticed(claude, tmp_path, harm):
    claude.reply("Noted.", times=None)
    agent = lobes.Agent(name="writer", store=tmp_path / "store.db")
    await agent.run("One", session="s", on=history("old"))
    await agent.run("Two", session="s")
    await agent.store.write(lambda tx: tx.run(f"{harm} WHERE seq = 5"))
    with pytest.raises(lobes.StoreError, match="session 's' is damaged"):
        await agent.run("Three", session="s")
    assert claude.count == 2
