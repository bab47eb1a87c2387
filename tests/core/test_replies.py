"""Whole or an error: every stop reason, on every transport, streamed or not."""

import pytest
from support.wire import shown_text, streamed

import lobes
from lobes.testing import Call

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


@pytest.fixture(params=["asked", "streamed"])
def answer(request):
    async def call(atom, **options):
        return await atom.ask("Hi", **options) if request.param == "asked" else (await streamed(atom, **options))[1]

    return call


@pytest.mark.parametrize("reason", ["end_turn", "stop_sequence"])
async def test_a_finished_reply_is_the_answer(api, answer, reason):
    api.reply("Héllo 🌍", stop_reason=reason, chunk=1)
    result = await answer(api.atom())
    assert (result.output, result.model, result.cost.total) == ("Héllo 🌍", "claude-sonnet-5-6", api.bill)


@pytest.mark.parametrize(
    ("reason", "error", "says"),
    [
        ("max_tokens", lobes.TruncatedError, "max_tokens=900"),
        ("model_context_window_exceeded", lobes.TruncatedError, "context window"),
        ("refusal", lobes.RefusedError, "declined"),
        ("server_timeout", lobes.APIError, "'server_timeout'"),
        ("something_new", lobes.APIError, "'something_new'"),
    ],
)
async def test_a_cut_refused_or_unfamiliar_stop_is_its_own_error_with_usage(api, answer, reason, error, says):
    api.reply([1, 2], stop_reason=reason)
    with pytest.raises(error, match=says) as caught:
        await answer(api.atom(), output=list[int], max_tokens=900)
    assert (api.count, caught.value.usage.requests, caught.value.cost.total) == (1, 1, api.bill)


async def test_a_refusal_names_its_category(claude):
    claude.reply(stop_reason="refusal", stop_details={"type": "refusal", "category": "cyber"})
    with pytest.raises(lobes.RefusedError) as caught:
        await lobes.Atom().ask("Hi")
    assert caught.value.category == "cyber"


async def test_a_pause_is_continued(claude):
    claude.reply(content=[{"type": "text", "text": "Looking."}, SEARCH], stop_reason="pause_turn")
    claude.reply(content=[FOUND, {"type": "text", "text": "Found."}])
    events, result = await streamed(lobes.Atom())
    assert result.output.split() == shown_text(events).split() == ["Looking.", "Found."]
    assert claude.requests[1]["messages"][-1]["content"] == claude.requests[0].response["content"]
    assert [exchange.output for exchange in result.episode.exchanges] == [result.output]


async def test_pauses_are_bounded(claude):
    claude.reply(content=[SEARCH, FOUND], stop_reason="pause_turn", times=None)
    with pytest.raises(lobes.LimitError) as caught:
        await lobes.Atom().ask("Hi")
    assert (caught.value.limit, caught.value.cost.total) == ("max_turns", claude.bill)


async def test_a_failed_schema_enforcement_is_discarded_billed_and_sent_again(claude):
    claude.reply([1], stop_reason="schema_enforcement_failed")
    claude.reply([2])
    events, result = await streamed(lobes.Atom(), output=list[int])
    assert (result.output, result.cost.total) == ([2], claude.bill)
    assert claude.requests[0] == claude.requests[1] and "1" not in shown_text(events)


@pytest.mark.parametrize(
    "reply",
    [
        {"value": "x", "stop_reason": "schema_enforcement_failed"},
        {"value": "x", "stop_reason": "tool_use"},
        {"value": Call("anything"), "stop_reason": "stop_sequence"},
    ],
)
async def test_unusable_replies_are_bounded(claude, reply):
    claude.reply(**reply, times=None)
    with pytest.raises(lobes.InvalidOutputError, match="unusable"):
        await lobes.Atom().ask("Hi")
    assert claude.count == 3


@pytest.mark.parametrize("content", [[], [{"type": "text", "text": ""}], [{"type": "text", "text": " \n"}]])
async def test_an_empty_reply_has_a_notice_and_leaves_the_history_sendable(claude, answer, content):
    claude.reply(content=content)
    claude.reply("Here.")
    first = await answer(lobes.Atom())
    assert not first.output.strip() and "without a word" in first.notices[0]
    assert (await lobes.Atom().ask("Well?", on=first.episode)).output == "Here."


async def test_streamed_thinking_without_text_keeps_its_empty_string_and_signature(api):
    api.reply("One", thinking=True)
    api.reply("Two")
    atom = api.atom()
    events, first = await streamed(atom)
    await atom.ask("More", on=first.episode)
    thinking = api.requests[1]["messages"][1]["content"][0]
    assert thinking == api.requests[0].response["content"][0] and thinking["thinking"] == ""
    assert [event.to_json() for event in events] == [{"type": "thinking"}, {"type": "text", "text": "One"}]


async def test_a_lone_surrogate_is_replaced_on_every_path(claude, answer, tmp_path):
    claude.reply("out \ud83d")
    claude.reply("ok")
    history = lobes.Episode.from_messages(
        [{"role": "user", "content": "a\udc00"}, {"role": "assistant", "content": "b"}]
    )
    first = await answer(lobes.Atom(briefs="brief \ud83d"), on=history)
    await lobes.Atom().ask("in \ud83d", on=lobes.Episode.loads(first.episode.dumps()))
    assert (first.output, claude.requests[1].system, claude.requests[1].prompt) == ("out �", "brief �", "in �")
