"""Real traffic, replayed through lobes and through the official SDK."""

import json
import random

import anthropic
import httpx2
import pytest
from aiohttp import web
from support.wire import KEY, claude_on, serving

import lobes
from lobes.core.blocks import answer_text
from lobes.core.log import Entry
from lobes.wire import ReplySource, RequestOptions, judge
from lobes.wire.parser import ResponseParser


@pytest.fixture(scope="module")
def exchanges(shared):
    """Each with `official`, what the SDK makes of its response."""
    rows = [json.loads(line) for line in shared("data/recorded/exchanges.jsonl").read_bytes().splitlines()]
    replay = httpx2.MockTransport(
        lambda _: httpx2.Response(row["status"], headers={"content-type": row["content_type"]}, text=row["response"])
    )
    messages = anthropic.Anthropic(
        api_key=KEY, max_retries=0, http_client=httpx2.Client(transport=replay)
    ).beta.messages
    asked = {"model": "any", "max_tokens": 1, "messages": []}
    for row in rows:
        try:
            if "event-stream" in row["content_type"]:
                with messages.stream(**asked) as stream:
                    message = stream.get_final_message()
            else:
                message = messages.create(**asked)
            row["official"] = message.to_dict(mode="json", warnings=False)
        except anthropic.APIStatusError as error:
            row["official"] = error
    assert len(rows) == 361
    return rows


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def assert_same(message, row):
    for field in ("id", "model", "stop_reason", "content", "usage"):
        assert without_nulls(message[field]) == without_nulls(row["official"][field]), (row["id"], field)


async def test_every_exchange_gives_the_sdks_content_and_usage(exchanges, transport):
    async def handler(_):
        return web.Response(body=row["response"], status=row["status"], headers={"content-type": row["content_type"]})

    log, failures = [Entry("user", content=[{"type": "text", "text": "Hi"}])], 0
    async with serving(handler) as url:
        claude = claude_on(transport, url, max_retries=0)
        for row in exchanges:
            official, events = row["official"], []
            try:
                emit = events.append if "event-stream" in row["content_type"] else None
                attempt = await ReplySource(claude).reply(log, RequestOptions(), emit)
            except lobes.APIError as error:
                failures += 1
                assert (error.status, error.type) == (official.status_code, official.body["error"]["type"])
                continue
            assert_same(message := attempt.parser.message, row)
            assert judge(message, 1) != "void", row["id"]
            assert not emit or "".join(it.text for it in events if it.type == "text") == answer_text(message["content"])
            steps = official["usage"].get("iterations") or [official["usage"]]
            assert [(it.usage.prompt_tokens, it.usage.output_tokens) for it in attempt.charges] == [
                (sum(count or 0 for name, count in it.items() if name.endswith("input_tokens")), it["output_tokens"])
                for it in steps
            ]
            assert all(it.cost.complete == lobes.Claude(it.model).model.known for it in attempt.charges), row["id"]
    assert failures == 8


def received(pieces):
    parser = ResponseParser()
    parser.begin(200, {"content-type": "text/event-stream"})
    for piece in pieces:
        parser.feed(piece)
    return parser.finish()


def test_streams_split_at_arbitrary_bytes_are_the_same_and_cut_ones_are_errors(exchanges):
    streams, dice = [row for row in exchanges if "event-stream" in row["content_type"]], random.Random(0)
    assert len(streams) == 49
    for row in streams:
        data = row["response"].encode()
        for body, most in ((data, 1), (data, 40), (data, 5000), (data.replace(b"\n", b"\r\n"), 9)):
            cuts = [0]
            while cuts[-1] < len(body):
                cuts.append(cuts[-1] + (dice.randint(1, most) if most > 1 else 1))
            assert_same(received(map(body.__getitem__, map(slice, cuts, cuts[1:]))), row)
        for end in dice.sample(range(data.rindex(b"message_stop")), 20):
            with pytest.raises(lobes.APIError):
                received([data[:end]])
