"""Real replies: each is read whole, priced and sent back as it came, in a request like the one that really followed."""

import json

import pytest

import lobes
from lobes.core.blocks import text_block
from lobes.core.log import Entry, calls_in
from lobes.core.models import find
from lobes.core.models.pricing import charges_for
from lobes.wire import RequestOptions, Transcript, build_request, judge
from lobes.wire.parser import ResponseParser

BLANK = "blank text is kept only between passages of text, since the API is reported to refuse it elsewhere"
HALF = "it holds the result of a call that is in no recorded reply, and a result is not sent without its call"
OWN_CALL = "the recording's client put in a tool call of its own making"
TOOL_ADDED = "the recording's client added a tool, which this test's log does not say"

CHANGED = {
    "test_in_flight_mcp_call_history_is_accepted#0": HALF,
    "test_in_flight_native_tool_call_history_is_accepted#0": HALF,
    "anthropic-tool-search-deferred-bm25.2.json#0": HALF,
    "anthropic-tool-search-deferred-regex.2.json#0": HALF,
    "test_anthropic_opus_46_features[adaptive-thinking]#0": BLANK,
    "test_opus_46_adaptive_thinking#0": BLANK,
    "anthropic-refusal.chunks.txt#0": "it is an empty refusal, and the API takes no empty turn",
}
"""The replies that do not go back as they came, and why."""

UNLIKE = {
    "test_tools#0": BLANK,
    "956fa2fe-8752-4f7c-8f9a-33735e62b898#0": "the recording's client dropped the reply to ask for a summary",
    "test_anthropic_live_delta_preserves_the_warmed_cache_prefix#0": TOOL_ADDED,
    "test_anthropic_fable_5_lazy_advertisement_live#0": TOOL_ADDED,
    "test_anthropic_lazy_advertisement_live#0": TOOL_ADDED,
    "test_anthropic_to_google_deferred_capability_history_replay#0": OWN_CALL,
    "test_cross_provider_capability_replay[anthropic-claude-sonnet-4-5-openai-responses-gpt-5.4]#0": OWN_CALL,
    "test_anthropic_deferred_capability_tool_callable_without_tool_search#0": OWN_CALL,
} | {
    f"test_anthropic_deferred_capability_without_tool_search_across_models[claude-{model}]#0": OWN_CALL
    for model in ("fable-5", "haiku-4-5", "opus-5", "sonnet-4-6", "sonnet-5")
}
"""The replies after which lobes' request differs from the recorded one, and why."""


@pytest.fixture(scope="module")
def rows(shared):
    """By id, the exchanges that succeeded, each with the `message` that lobes reads from it."""
    found = {}
    for name in ("exchanges", "server-tools"):
        for row in map(json.loads, shared(f"data/recorded/{name}.jsonl").read_bytes().splitlines()):
            if row["status"] == 200:
                parser = ResponseParser()
                parser.begin(200, {"content-type": row["content_type"]})
                parser.feed(row["response"].encode())
                found[row["id"]] = row | {"message": parser.finish()}
    assert len(found) == 353 + 41
    return found


def request_for(log, model):
    (transcript := Transcript(find(model), known_endpoint=True)).follow(log)
    return build_request(lobes.Claude(model), transcript, RequestOptions())


def next_request(before, message, after):
    reply = Entry("reply", message=message, prefix=request_for(before, message["model"]).prefix)
    return json.loads(request_for([*before, reply, *after], message["model"]).body)


def blocks_of(message):
    return [text_block(message["content"])] if isinstance(message["content"], str) else message["content"]


def entries(messages):
    """A log that says what these messages say."""
    for message in messages:
        blocks = blocks_of(message)
        if message["role"] == "assistant":
            yield Entry("reply", message={"content": blocks})
            continue
        for result in (block for block in blocks if block["type"] == "tool_result"):
            yield Entry("result", id=result["tool_use_id"], content=blocks_of({"content": []} | result))
        if said := [block for block in blocks if block["type"] != "tool_result"]:
            yield Entry("user", content=said)


def shape(messages):
    """Each block's role, type and call id. The API joins neighbouring messages of one role."""
    return [
        (message["role"], block["type"], block.get("id") or block.get("tool_use_id"))
        for message in messages
        for block in blocks_of(message)
    ]


def test_every_reply_is_usable_and_priced(rows):
    for id, row in rows.items():
        message = row["message"]
        if message["stop_reason"] == "refusal":
            with pytest.raises(lobes.RefusedError):
                judge(message, 10**6)
        else:
            assert judge(message, 10**6) != "void", id
        for charge in charges_for(message["model"], message["usage"]):
            assert charge.cost.complete == find(charge.model).known, id
            assert charge.cost.total != 0 or not charge.usage.prompt_tokens, id


def test_every_reply_goes_back_as_it_came(rows):
    changed = set()
    for id, row in rows.items():
        message, before = row["message"], [Entry("user", content=[text_block("Hi")])]
        earlier = rows.get(f"{id.rpartition('#')[0]}#{int(id.rpartition('#')[2]) - 1}")
        if earlier and earlier["message"]["stop_reason"] in ("tool_use", "pause_turn"):  # It may have an open call.
            before += [Entry("reply", message=earlier["message"]), *results_for(earlier["message"])]
        sent = next_request(before, message, results_for(message))["messages"]
        if [it["content"] for it in sent if it["role"] == "assistant"][-1:] != [message["content"]]:
            changed.add(id.rpartition("/")[2])
    assert changed == CHANGED.keys()


def results_for(message):
    return [Entry("result", id=call["id"], content=[]) for call in calls_in(Entry("reply", message=message))]


def test_the_next_request_has_the_shape_of_the_recorded_one(rows):
    unlike, compared = set(), 0
    for id, row in rows.items():
        name, _, number = id.rpartition("#")
        asked, then = row.get("request"), rows.get(f"{name}#{int(number) + 1}", {}).get("request")
        count = len(asked["messages"]) if asked else 0
        if not then or shape(then["messages"][:count]) != shape(asked["messages"]) or not then["messages"][count:]:
            continue  # What followed was another conversation.
        recorded, compared = then["messages"][count:], compared + 1
        before = [Entry("setup", system="", tools=then.get("tools", [])), *entries(asked["messages"])]
        sent = next_request(before, row["message"], list(entries(it for it in recorded if it["role"] != "assistant")))
        known = len(shape(json.loads(request_for(before, row["message"]["model"]).body)["messages"]))
        if (shape(sent["messages"])[known:], sent.get("container")) != (shape(recorded), then.get("container")):
            unlike.add(id.rpartition("/")[2])
    assert unlike == UNLIKE.keys() and compared == 112
