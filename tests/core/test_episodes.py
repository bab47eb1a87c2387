import copy
import json
import logging
import pickle

import pytest
from support.wire import claude_on, png, streamed

import lobes
from lobes import Episode
from lobes.testing import Simulator, plausible

BINDING = "thinking-binding-controls-2026-08-01"
CALL = {"type": "tool_use", "id": "t1", "name": "look", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": [{"type": "text", "text": "seen"}]}


def thoughts(request):
    return sum(block["type"] == "thinking" for message in request["messages"] for block in message["content"])


@pytest.fixture
async def first(claude):
    claude.reply("One", thinking="a private thought")
    claude.reply(plausible, thinking=True, times=None)
    return (await lobes.Atom(briefs="Be terse.").ask("First")).episode


async def test_continuing_twice_forks_and_replays_the_reply_as_it_came(claude, first):
    stored = first.dumps()
    left, right = [(await lobes.Atom().ask(side, on=first)).episode for side in ("Left", "Right")]
    assert [[exchange.input for exchange in it.exchanges] for it in (left, right)] == [
        ["First", "Left"],
        ["First", "Right"],
    ]
    assert first.dumps() == stored and len({first.hash, left.hash, right.hash}) == 3
    assert claude.requests[2]["messages"][1]["content"] == claude.requests[0].response["content"]
    assert first.exchanges[0].exid == claude.requests[0].response["id"]


@pytest.mark.parametrize(
    "stored", [lambda it: Episode.loads(it.dumps()), lambda it: pickle.loads(pickle.dumps(it)), copy.deepcopy]
)
async def test_a_stored_episode_sends_the_same_request_with_its_thinking(claude, first, stored):
    for episode in (first, stored(first)):
        assert (await lobes.Atom().ask("More", on=episode)).notices == ()
    assert claude.requests[1] == claude.requests[2] and thoughts(claude.requests[2]) == 1
    assert stored(first) == first and hash(stored(first)) == hash(first)


async def test_continuing_keeps_the_episodes_briefs(claude, first):
    atom = lobes.Atom(briefs="Be florid.")
    await atom.ask("More", on=first)
    bare = await atom.ask("Hi", briefs=[])
    assert (await atom.ask("More", on=bare.episode)).notices == ()
    await atom.ask("More", on=Episode.from_messages(first.to_messages()))
    assert [request.system for request in claude.requests[1:]] == ["Be terse.", "", "", "Be florid."]


async def test_other_briefs_replace_them_and_the_lost_thinking_is_reported_once(claude, first):
    changed = await lobes.Atom().ask("More", on=first, briefs="Be florid.")
    later = await lobes.Atom().ask("More", on=changed.episode)
    assert "thinking was left out" in changed.notices[0] and later.notices == ()
    assert [(it.system, thoughts(it)) for it in claude.requests[1:]] == [("Be florid.", 0), ("Be florid.", 1)]


async def test_changing_briefs_and_models_back_and_forth_never_breaks_a_rule(claude, first):
    episode = first
    for model, briefs in zip(["opus", "haiku/v4.5", "sonnet", "fable", "haiku", "sonnet"], "ABAAB", strict=False):
        result = await lobes.Atom(f"claude/{model}").ask("More", on=episode, briefs=briefs, output=list[int])
        episode = (await lobes.Atom().ask("More", on=result.episode, briefs="Be terse.")).episode
    assert len(episode.exchanges) == 11 and not claude.rejected


async def test_thinking_reaches_no_repr_event_log_or_redacted_form(claude, first, caplog):
    caplog.set_level(logging.DEBUG)
    events, result = await streamed(lobes.Atom(), on=first)
    signature = claude.requests[0].response["content"][0]["signature"]
    episode = result.episode
    shown = f"{events} {result} {result.to_json()} {episode.log} {episode.exchanges} {episode.to_messages()}"
    shown += episode.redacted().dumps() + caplog.text
    assert signature in episode.dumps() and signature not in shown and "private" not in shown
    assert episode.redacted().hash == episode.hash
    await lobes.Atom().ask("More", on=episode.redacted())
    assert thoughts(claude.requests[-1]) == 0


def edited(episode, old, new):
    return Episode.loads(episode.dumps().replace(old, new))


async def test_an_edited_history_loses_its_thinking_with_a_notice_and_no_400(claude, first):
    result = await lobes.Atom().ask("More", on=edited(first, "First", "Edited"))
    assert "thinking was left out" in result.notices[0] and claude.count == 2


async def test_thinking_altered_in_storage_is_stripped_once_and_for_good(claude, first):
    signature = claude.requests[0].response["content"][0]["signature"]
    result = await lobes.Atom().ask("More", on=edited(first, signature, signature[::-1]))
    await lobes.Atom().ask("More", on=Episode.loads(result.episode.dumps()))
    assert [(it.status, thoughts(it)) for it in claude.requests[1:]] == [(400, 1), (200, 0), (200, 1)]
    assert "refused replayed thinking" in result.notices[0]


MISMATCH = (
    "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
)


async def test_a_mismatch_switches_the_conversation_to_drop_block(claude, first):
    claude.fail(400, MISMATCH)
    result = await lobes.Atom().ask("More", on=first)
    await lobes.Atom().ask("More", on=Episode.loads(result.episode.dumps()))
    await lobes.Atom().ask("Another fork", on=first)
    assert [request.betas for request in claude.requests[1:]] == [[], [BINDING], [BINDING], []]
    assert claude.requests[2]["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert "bound to another conversation" in result.notices[0]


async def test_on_mismatch_can_raise_or_always_drop(claude, first):
    claude.fail(400, MISMATCH)
    with pytest.raises(lobes.APIError, match="different conversation"):
        await lobes.Atom(lobes.Claude(on_mismatch="error")).ask("More", on=first)
    await lobes.Atom(lobes.Claude(on_mismatch="drop")).ask("More", on=first)
    assert claude.requests[-1].betas == [BINDING]


async def test_an_endpoint_that_refuses_the_beta_gets_the_thinking_stripped():
    with Simulator() as api:
        api.reply("One", thinking=True)
        api.fail(400, MISMATCH)
        api.fail(400, "thinking.block_binding: Extra inputs are not permitted")
        api.fail(400, MISMATCH)
        api.reply("Two")
        atom = lobes.Atom(claude_on("default", api.url))
        result = await atom.ask("More", on=(await atom.ask("First")).episode)
    assert (result.output, api.requests[-1].betas, thoughts(api.requests[-1])) == ("Two", [], 0)


async def test_messages_go_out_and_come_back_with_attachments_and_finished_calls(claude):
    claude.reply("ok", times=None)
    image = (await lobes.Atom().ask("Look", attach=png())).episode.to_messages()[0]
    turns = [("assistant", [CALL]), ("user", [RESULT]), ("assistant", "A dot.")]
    messages = [image, *({"role": role, "content": content} for role, content in turns)]
    episode = Episode.from_messages([{"role": "system", "content": "Be terse."}, *messages])
    assert (episode.to_messages(), episode.system) == (messages, "Be terse.")
    episode.to_messages()[0]["content"][0]["source"].clear()
    await lobes.Atom().ask("More", on=episode)
    assert claude.requests[1]["messages"][0] == image


async def test_a_foreign_history_is_made_sendable(claude):
    mark = {"cache_control": {"type": "ephemeral"}}
    marked = [{"type": "text", "text": "marked", **mark}] * 5
    turns = [
        ("user", [RESULT | {"tool_use_id": "lost"}, *marked]),
        ("assistant", [{"type": "thinking", "thinking": "x", "signature": "foreign"}, CALL]),
        ("user", [RESULT | {"content": marked}]),
        ("assistant", ""),
        ("user", "Well?"),
        ("assistant", [{"type": "text", "text": "Wait."}, CALL | {"id": "open"}]),
    ]
    claude.reply("ok")
    episode = Episode.from_messages({"role": role, "content": content} for role, content in turns)
    assert (await lobes.Atom().ask("More", on=episode)).output == "ok"


@pytest.mark.parametrize(
    ("message", "says"),
    [
        ("Hi", "not a dict"),
        ({"role": "tool", "content": "x"}, "role must be"),
        ({"role": "assistant", "content": None, "tool_calls": [{}]}, "tool_use blocks"),
        ({"role": "user", "content": [{"type": "text"}]}, "no valid 'text'"),
    ],
)
def test_a_bad_message_is_named(message, says):
    with pytest.raises(lobes.ConfigError, match=f"message 2: .*{says}"):
        Episode.from_messages([{"role": "user", "content": "Hi"}, message])


@pytest.mark.parametrize(
    ("stored", "says"),
    [("", "damaged"), ("[]", "no format"), (b"\xff", "damaged"), (None, "damaged"), ('{"format": 3}', "newer lobes")],
)
def test_what_is_no_episode_is_refused(stored, says):
    with pytest.raises(lobes.ConfigError, match=says):
        Episode.loads(stored)


def damaged(value):
    """Copies with one part replaced or missing."""
    yield from (None, -7, "x", [None], {"type": "x"})
    for key, part in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        for replacement in (*damaged(part), ...):
            copied = copy.copy(value)
            copied[key] = replacement
            if replacement is ...:
                del copied[key]
            yield copied


async def test_any_damage_gives_a_lobes_error_or_an_episode_that_works(claude):
    claude.reply("One", thinking=True)
    claude.reply("ok", model="unpriced", times=None)
    data = json.loads((await lobes.Atom(briefs="A").ask("First", attach=png())).episode.dumps())
    data["log"] += [
        {"kind": "setup", "system": "B", "tools": [], "appended": [{"type": "text", "text": "B"}]},
        {"kind": "compaction", "keep": 1, "block": {"type": "compaction", "content": "So far"}},
    ]
    crashes, refused = set(), 0
    for stored in damaged(data):
        try:
            episode = Episode.loads(json.dumps(stored))
            assert repr(episode.redacted()) and episode.to_messages() is not None
            await lobes.Atom().ask("More", on=episode)
        except lobes.LobesError:
            refused += 1
        except Exception as error:
            crashes.add(repr(error))
    claude.problems.clear()
    assert not crashes and refused > 50
