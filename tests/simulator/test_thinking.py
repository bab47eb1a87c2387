import pytest
from support.raw import assistant, body, post, result, send, system, text, tool, user

from lobes.testing import Failure, Simulator

STALE = "The block is bound to a different conversation"
BINDING, COMPACT = ["thinking-binding-controls-2026-08-01"], ["compact-2026-09-04"]
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


@pytest.fixture
def claude(claude):
    claude.reply("Fine.", times=None)
    return claude


def talk(claude, turns, **fields):
    """A history that ends with a user message."""
    history = [user("Question 0")]
    for number in range(1, turns + 1):
        history += [send(claude, *history, **fields).turn, user(f"Question {number}")]
    return history


def without_thinking(history, *indices):
    return [each | {"content": each["content"][1:]} if i in indices else each for i, each in enumerate(history)]


@pytest.mark.parametrize(
    ("fields", "thought"),
    [
        ({}, ""),
        ({"thinking": {"type": "adaptive", "display": "summarized"}}, "Simulated thinking."),
        ({"model": "claude-haiku-4-5"}, None),
        ({"model": "claude-haiku-5-5", "thinking": {"type": "disabled"}}, None),
        ({"model": "claude-haiku-5-5", "tools": [tool()], "tool_choice": {"type": "any"}}, None),
    ],
)
def test_the_model_and_the_request_decide_on_thinking(claude, fields, thought):
    assert send(claude, **fields).turn["content"][0].get("thinking") == thought


def test_another_simulator_accepts_the_signatures(claude):
    with Simulator() as other:
        other.reply("Fine.")
        assert send(other, *talk(claude, 3)).status == 200


@pytest.mark.parametrize(
    "edit",
    [{"system": "Be brief!"}, {"tools": [tool("b"), tool("a")]}, {"tools": [tool("a"), tool("b", description="x")]}],
)
def test_a_changed_prefix_is_refused(claude, edit):
    fields = {"system": "Be brief.", "tools": [tool("a"), tool("b")]}
    error = send(claude, *talk(claude, 1, **fields), **fields | edit).error
    assert error.startswith(f"messages.1.content.0: Invalid `signature` in `thinking` block. {STALE}")


def test_a_change_spoils_only_the_thinking_after_it(claude):
    history = talk(claude, 2)
    history[2] = user("Edited")
    assert send(claude, *history).error.startswith("messages.3.content.0")
    assert send(claude, *without_thinking(history, 3)).status == 200


def test_markers_key_order_and_settings_are_not_bound(claude):
    history = talk(claude, 2, system="Be brief.", tools=[tool()])
    history[0] = {"content": "Question 0", "role": "user"}
    history[2] = user({"cache_control": {"type": "ephemeral"}, "text": "Question 1", "type": "text"})
    fields = {"system": [text("Be brief.")], "tools": [tool(), tool("later", defer_loading=True)], "max_tokens": 99}
    assert send(claude, *history, system("New rule"), **fields, output_config={"effort": "low"}).status == 200


@pytest.mark.parametrize(("omitted", "status"), [((1,), 200), ((5,), 200), ((1, 3, 5), 200), ((3,), 400)])
def test_blocks_may_be_left_off_either_end_but_not_out_of_the_middle(claude, omitted, status):
    assert send(claude, *without_thinking(talk(claude, 3), *omitted)).status == status


def test_an_omitted_block_stays_omitted(claude):
    history = talk(claude, 1)
    later = send(claude, *without_thinking(history, 1)).turn
    assert STALE in send(claude, *history, later, "More").error


def test_adjacent_blocks_go_together(claude):
    claude.reply(content=[{"type": "thinking", "thinking": "a"}, {"type": "redacted_thinking"}, text("Hi")])
    history = talk(claude, 1)
    assert send(claude, *history).status == 200
    assert STALE in send(claude, *without_thinking(history, 1)).error


def test_edited_and_foreign_thinking_is_refused(claude):
    history = talk(claude, 1)
    history[1]["content"][0]["thinking"] = "Edited"
    assert "cannot be modified" in send(claude, *history).error
    history[1]["content"][0]["signature"] = "EqQBCkYIBRgC"
    assert send(claude, *history).error == "messages.1.content.0: Invalid `signature` in `thinking` block"
    claude.foreign_signatures = True
    assert send(claude, *history).status == 200


def test_drop_block_reports_what_it_drops_and_later_thinking_is_valid(claude):
    history = talk(claude, 1)
    fields = {"system": "New", "thinking": DROP, "betas": BINDING}
    dropped = [{"type": "thinking_dropped", "path": "messages.1.content.0", "reason": "prefix_binding_mismatch"}]
    answer = send(claude, *history, **fields)
    assert answer.json["input_transformations"] == dropped
    assert answer.json["usage"] == send(claude, *without_thinking(history, 1), **fields).json["usage"]
    streamed = send(claude, *history, answer.turn, "More", stream=True, **fields)
    assert streamed.events[0]["message"]["input_transformations"] == dropped


def test_the_error_counts_merged_messages(claude):
    history = [user("One"), user("Two"), system("Note")]
    history += [send(claude, *history).turn, user("More")]
    assert send(claude, *history, system="New").error.startswith("messages.1.content.0")


@pytest.mark.parametrize(
    ("model", "old_account", "status"),
    [("opus-5-6", True, 400), ("opus-5-5", False, 400), ("opus-5-5", True, 200), ("opus-5", False, 200)],
)
def test_which_models_check(claude, model, old_account, status):
    claude.old_account, model = old_account, f"claude-{model}"
    assert send(claude, *talk(claude, 1, model=model), model=model, system="New").status == status


def test_switching_model_drops_what_it_cannot_read_and_switching_back_restores_it(claude):
    history = talk(claude, 1, model="claude-opus-5-5")
    away = send(claude, *history, model="claude-haiku-5-5", betas=BINDING)
    assert [each["reason"] for each in away.json["input_transformations"]] == ["model_binding_mismatch"]
    back = send(claude, *history, away.turn, "More", model="claude-opus-5-5", betas=BINDING)
    assert back.json["input_transformations"] == []


def test_counting_tokens_checks_the_prefix(claude):
    counted = body(*talk(claude, 1), system="New")
    del counted["max_tokens"]
    assert STALE in post(claude, counted, path="/v1/messages/count_tokens").error


def test_a_thread_is_held_and_continued_once(claude):
    def go(prompt, **thread):
        return send(claude, prompt, thread=thread, betas=["message-threads-2026-08-12"]).json

    first = go("One", type="create")
    go("Two", type="continue", previous_message_id=first["id"])
    assert claude.requests[-1]["messages"] == [user("One"), assistant(*first["content"]), user("Two")]
    errors = [go("Three", type="continue", previous_message_id=id)["error"] for id in (first["id"], "msg_0")]
    assert [error["details"]["error_code"] for error in errors] == ["thread_already_continued", "thread_not_found"]


def compact(claude, *history, **fields):
    return send(claude, *history, compaction={"type": "summarize"}, betas=COMPACT, **fields)


def test_compaction_needs_no_script_and_is_billed_by_iteration(claude):
    history = talk(claude, 2)
    claude.call("look")
    answer = compact(claude, *history)
    usage = answer.json["usage"]
    assert (answer.json["stop_reason"], usage["input_tokens"], usage["output_tokens"]) == ("compaction", 0, 0)
    [step] = usage["iterations"]
    assert claude.requests[-1].cost * 10**6 == step["input_tokens"] * 2 + step["output_tokens"] * 10 > 0
    called = send(claude, answer.turn, "More", system="New", betas=COMPACT).turn
    after = [answer.turn, "More", called, user(result(called["content"][-1]["id"]))]
    assert send(claude, *after, system="New", betas=COMPACT).status == 200


def test_turns_kept_after_a_summary_stay_valid_only_if_they_follow_it_directly(claude):
    history = talk(claude, 3)
    summary = compact(claude, *history[:2]).turn
    assert send(claude, summary, *history[2:], betas=COMPACT).status == 200
    assert STALE in send(claude, summary, *history[4:], betas=COMPACT).error
    assert STALE in send(claude, summary, *history[2:], system="New", betas=COMPACT).error
    assert STALE in send(claude, "My own summary", *history[2:]).error


def test_a_summary_comes_first_and_unaltered(claude):
    [block] = compact(claude).turn["content"]
    assert "must come first" in send(claude, "Hi", assistant(block), "More", betas=COMPACT).error
    assert "Invalid `signature`" in send(claude, assistant(block | {"content": "x"}), "More", betas=COMPACT).error
    assert "not supported" in compact(claude, model="claude-haiku-4-5").error
    claude.summary = lambda request: Failure(529)
    assert compact(claude).status == 529


def test_a_summary_carries_the_tool_changes(claude):
    added = system({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("new")}})
    betas = [*COMPACT, "inline-tools-2026-09-15"]
    summary = send(claude, "Hi", added, compaction={"type": "summarize"}, betas=betas).turn
    assert send(claude, summary, "More", betas=betas).status == 200
    assert list(claude.requests[-1].tools) == ["new"]
