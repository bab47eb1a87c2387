"""A result that the API refuses must not end its session."""

import struct

import pytest
from support.agents import blocks, thinking_made, thinking_sent
from support.wire import shown_text, streamed

import lobes
from lobes.testing import Call

LOCKED = b"%PDF-1.7 /Type /Page /Encrypt 1 0 R"


def png(side=10, padding=0):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", side, side) + bytes(16 + padding)


def fetching(store, files, **options):
    def fetch(name: str):
        return files[name]

    return lobes.Agent(tools=[fetch], store=store, **options)


def shown(request):
    return [[part["type"] for part in result["content"]] for result in blocks(request, "tool_result")]


def refusals(claude):
    count = len(claude.rejected)
    claude.rejected.clear()
    return count


@pytest.mark.parametrize("compact_at", [None, 2500])
async def test_an_encrypted_pdf_gives_way_to_a_mark_for_good(claude, store, compact_at):
    files = {"both": ["Here:", LOCKED, png()] if compact_at is None else [LOCKED]}
    claude.call("fetch", name="both")
    claude.reply("It is locked.", times=None)
    result = await fetching(store, files, compact_at=compact_at).run("Read it", session="s")
    assert refusals(claude) and "password protected" in result.notices[0]
    await fetching(store, files).run("Pity", session="s")
    request = claude.requests[-1]
    assert shown(request) == [["text", "text", "image"] if compact_at is None else ["text"]]
    assert "password protected" in str(blocks(request, "tool_result"))
    assert thinking_sent(request) == thinking_made(it for it in claude.requests[:-1] if it.status == 200)
    assert '"application/pdf"' in lobes.Episode.loads(result.episode.dumps()).dumps()


async def test_a_corrupt_image_leaves_the_earlier_ones(claude, store):
    claude.call("fetch", name="a")
    claude.call("fetch", name="a")
    claude.fail(400, "Could not process image")
    claude.reply("Done")
    await fetching(store, {"a": png()}).run("Look", session="s")
    assert shown(claude.requests[-1]) == [["image"], ["text"]]


async def test_too_many_large_images_cost_the_oldest_and_not_the_newest(claude, store):
    for _ in range(4):
        claude.call("fetch", name="shots")
    claude.reply("Done")
    await fetching(store, {"shots": [png(3000)] * 8}).run("Look", session="s")
    assert refusals(claude) == 1
    assert shown(claude.requests[-1]) == [["text"] * 8] * 2 + [["image"] * 8] * 2


@pytest.mark.parametrize("by", ["the API", "lobes"])
async def test_a_request_too_large_sheds_old_files(claude, store, monkeypatch, by):
    claude.call("fetch", name="a")
    claude.call("fetch", name="a")
    if by == "lobes":
        monkeypatch.setattr("lobes.wire.request.MAX_REQUEST_BYTES", 100_000)
    else:
        claude.fail(413)
    claude.reply("Done")
    await fetching(store, {"a": png(padding=50_000)}).run("Look", session="s")
    assert shown(claude.requests[-1]) == [["text"], ["image"]]


async def test_a_result_that_no_summary_makes_room_for_is_left_out(claude, store):
    claude.context_window = 10_000
    claude.reply([Call("fetch", name="long"), Call("fetch", name="short")])
    claude.reply("Done")
    await fetching(store, {"long": "word " * 15_000, "short": "brief"}).run("Read", session="s")
    long, short = (result["content"][0]["text"] for result in claude.requests[-1].results)
    assert refusals(claude) and "too long" in long and short == "brief"


async def test_a_bad_attachment_is_the_callers_error_and_costs_no_result(claude, store, tmp_path):
    agent = fetching(store, {"a": b"%PDF-1.7 /Type /Page"})
    claude.call("fetch", name="a")
    claude.reply("Read", times=None)
    await agent.run("Read", session="s")
    (tmp_path / "locked.pdf").write_bytes(LOCKED)
    with pytest.raises(lobes.APIError, match="password"):
        await agent.run("And this", session="s", attach=[tmp_path / "locked.pdf"])
    await agent.run("Never mind", session="s")
    assert refusals(claude) and shown(claude.requests[-1]) == [["document"]]


def holds(text):
    return lambda request: any(text in str(it) for it in blocks(request, "tool_result"))


async def test_a_result_that_is_refused_in_words_never_seen_gives_way_to_a_mark(claude, store):
    agent = fetching(store, {"good": "wholesome", "bad": "poison"})
    claude.fail(400, "Ungültige Anfrage (Code 77)", when=holds("poison"), times=None)
    claude.call("fetch", name="good")
    claude.call("fetch", name="bad")
    claude.reply("Done", times=2)
    assert "Code 77" in (await agent.run("Look", session="s")).notices[0]
    sent = claude.count
    await agent.run("Thanks", session="s")
    assert claude.count == sent + 1 and holds("wholesome")(claude.requests[-1])


async def test_a_history_that_comes_to_be_refused_gives_way_to_a_summary(claude, store):
    agent = fetching(store, {"a": "once fine"})
    claude.call("fetch", name="a")
    claude.reply("Done")
    await agent.run("Look", session="s")
    claude.fail(400, "Unheard of", when=holds("once fine"), times=None)
    claude.reply("They looked at a.")
    claude.reply("Hello")
    assert (await agent.run("Hi again", session="s")).output == "Hello"
    assert "They looked at a." in claude.requests[-1].prompt and "Hi again" in claude.requests[-1].prompt
    assert (await agent.show("s"))["history"][0]["steps"][0]["result"] == "once fine"


async def test_an_endpoint_that_refuses_everything_for_a_while_costs_the_session_nothing(claude, store):
    agent, is_down = fetching(store, {"a": "precious"}), [True]
    claude.fail(400, "Unheard of", when=lambda request: bool(is_down) and claude.count > 1, times=None)
    claude.call("fetch", name="a")
    claude.reply("Done")
    with pytest.raises(lobes.APIError, match="Unheard of"):
        await agent.run("Look", session="s")
    is_down.clear()
    assert (await agent.resume("s")).notices == () and claude.requests[-1].prompt == "precious"


async def with_a_long_history(claude, store):
    agent = fetching(store, {"a": "once fine " * 5000})
    claude.call("fetch", name="a")
    claude.reply("Done")
    await agent.run("Look", session="s")
    return agent


@pytest.mark.parametrize("refused", ["poison", ""])
async def test_no_long_summary_is_paid_for_that_cannot_help(claude, store, refused):
    agent, is_down = await with_a_long_history(claude, store), [True]
    claude.fail(400, "Unheard of", when=lambda it: bool(is_down) and refused in str(it["messages"]), times=None)
    claude.reply("Hello", times=None)
    with pytest.raises(lobes.APIError, match="Unheard of") as error:
        await agent.run("poison", session="s")
    assert error.value.usage.prompt_tokens < 1000
    is_down.clear()
    await agent.run("Hi", session="s")
    assert ("poison" in claude.requests[-1].prompt) == (not refused)  # Only a message that is to blame is dropped.


async def test_a_long_history_that_is_refused_gives_way_to_a_summary(claude, store):
    agent = await with_a_long_history(claude, store)
    claude.fail(400, "Unheard of", when=holds("once fine"), times=None)
    for answer in ("OK", "They looked at a.", "Hello"):
        claude.reply(answer)
    assert (await agent.run("Hi again", session="s")).output == "Hello"
    assert "They looked at a." in claude.requests[-1].prompt and "check" not in claude.requests[-1].prompt


@pytest.mark.parametrize("source", ["text", "arguments", "an old result"])
async def test_refused_words_in_the_history_are_left_out_of_its_summary(claude, store, source):
    agent = fetching(store, {"a": "poison" if source == "an old result" else "precious", "poison": "nothing"})
    claude.call("fetch", name="a")
    claude.reply("Done")
    await agent.run("Look", session="s")
    if source != "arguments":
        claude.reply("It says poison." if source == "text" else "Nothing.")
        await agent.run("And?", session="s")
    claude.fail(400, "Unheard of", when=lambda request: "poison" in str(request["messages"]), times=None)
    if source == "arguments":
        claude.call("fetch", name="poison")
    claude.reply(lambda request: request.prompt if request.prompt.startswith("<conv") else "Hello", times=None)
    result = await agent.run("Hi again", session="s")
    assert result.output == "Hello" and "summary" in result.notices[-1]
    sent = claude.requests[-1].prompt
    assert "Look" in sent and "Hi again" in sent and sent.count("Call: fetch") >= 1 + (source == "arguments")
    assert ("precious" in sent) == (source != "an old result")


async def test_a_result_that_the_model_declines_fails_only_its_own_turn(claude, store):
    agent = fetching(store, {"bad": "poison"})
    claude.reply("Well", stop_reason="refusal", when=holds("poison"), times=None)
    claude.call("fetch", name="bad")
    claude.reply("Hello", times=None)
    with pytest.raises(lobes.RefusedError):
        await agent.run("Look", session="s")
    with pytest.raises(lobes.RefusedError):
        await agent.resume("s")
    events, result = await streamed(agent, "Something else, then", session="s")
    assert result.output == shown_text(events) == "Hello" and "declined" in result.notices[0]
    assert (await agent.session("s")).cost.total == claude.bill


@pytest.mark.parametrize("has_history", [False, True])
async def test_a_refused_message_whose_turn_met_an_outage_does_not_fail_the_next(claude, store, has_history):
    agent = lobes.Agent(lobes.Claude(max_retries=0), store=store)
    if has_history:
        claude.reply("Hello")
        await agent.run("Hi", session="s")
    claude.fail(529)
    with pytest.raises(lobes.APIError):
        await agent.run("poison", session="s")
    claude.fail(400, "Unheard of", when=lambda request: "poison" in str(request["messages"]), times=None)
    claude.reply("Yes", times=2)
    assert "withdrawn" in (await agent.run("Are you there?", session="s")).notices[0]
    assert "Are you there?" in claude.requests[-1].prompt
    assert (await agent.run("Good", session="s")).notices == ()


async def test_a_message_too_long_for_the_budget_does_not_fail_the_next(claude, store):
    agent = lobes.Agent(store=store, budget="0.05", max_tokens=100)
    claude.reply("Hello", times=2)
    for session in ("s", "resumed"):
        with pytest.raises(lobes.LimitError):
            await agent.run("word " * 20_000, session=session)
    await agent.run("Hi", session="s")
    await lobes.Agent(store=store, budget=1, max_tokens=100).resume("resumed")
    assert [request.prompt.split()[0] for request in claude.requests] == ["Hi", "word"]
