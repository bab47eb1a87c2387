from contextlib import closing
from decimal import Decimal
from threading import Event

import pytest
from support.raw import assistant, body, closed, connect, output, result, send, text, tool, use, user

from lobes.testing import RateLimit, Reply

MARK, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


@pytest.fixture
def claude(claude):
    claude.reply("Fine", times=None, thinking=False)
    return claude


def tokens(count, marker=None):
    return text("abcd" * count, **({"cache_control": marker} if marker else {}))


def split(response):
    """Tokens read, written and fresh."""
    usage = response.json["usage"]
    return usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"], usage["input_tokens"]


def test_a_marked_prefix_is_written_then_read_and_billed(claude):
    assert split(send(claude, "One?", system=[tokens(1000, MARK)])) == (0, 1000, 1)
    assert split(send(claude, "Two?", system=[tokens(1000, MARK)])) == (1000, 0, 1)
    assert [request.cost for request in claude.requests] == [Decimal("0.002512"), Decimal("0.000112")]
    assert claude.bill == Decimal("0.002624")


def test_a_prefix_under_the_minimum_is_not_cached(claude):
    assert split(send(claude, user(tokens(511, MARK)))) == (0, 0, 511)
    assert split(send(claude, user(tokens(512, MARK)))) == (0, 512, 0)
    assert split(send(claude, user(tokens(4095, MARK)), model="claude-haiku-4-5")) == (0, 0, 4095)


def test_the_top_level_marker_helps_a_conversation_and_not_a_shared_prefix(claude):
    fields = {"system": [tokens(1000)], "cache_control": MARK}
    assert split(send(claude, "One?", **fields)) == (0, 1001, 0)
    assert split(send(claude, "Two?", **fields)) == (0, 1001, 0)
    assert split(send(claude, "Two?", assistant("Fine"), "And?", **fields)) == (1001, 2, 0)


@pytest.mark.parametrize(("added", "read"), [(19, 1000), (20, 0)])
def test_a_read_looks_back_20_positions(claude, added, read):
    send(claude, user(tokens(1000)), cache_control=MARK)
    assert split(send(claude, user(tokens(1000), *["more"] * added), cache_control=MARK))[0] == read


def test_a_run_of_calls_or_results_is_one_position(claude):
    ids = [f"c{number}" for number in range(30)]
    send(claude, user(tokens(1000)), cache_control=MARK)
    answer = send(claude, user(tokens(1000)), assistant(*map(use, ids)), user(*map(result, ids)), cache_control=MARK)
    assert split(answer)[0] == 1000


def test_each_lifetime_ends_unless_a_hit_renews_it(claude):
    def after(seconds):
        claude.advance(seconds)
        return send(claude, user(tokens(100, MARK)), system=[tokens(1000, HOUR)])

    assert after(0).json["usage"]["cache_creation"] == {
        "ephemeral_5m_input_tokens": 100,
        "ephemeral_1h_input_tokens": 1000,
    }
    assert claude.bill == Decimal("0.004260")
    assert [split(after(seconds))[0] for seconds in (250, 250, 301, 3601)] == [1100, 1100, 1000, 0]


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"max_tokens": 7}, "all"),
        ({"tool_choice": {"type": "none"}}, "system"),
        ({"output_config": {"effort": "low"}}, "system"),
        ({"tools": [tool("other")]}, "nothing"),
        ({"model": "claude-opus-5-6"}, "nothing"),
        (output(closed()), "nothing"),
    ],
)
def test_what_a_change_loses(claude, change, kept):
    fields = {"system": [tokens(1000, MARK)], "tools": [tool()]}
    written = split(send(claude, user(tokens(100, MARK)), **fields))[1]
    read = split(send(claude, user(tokens(100, MARK)), **fields | change))[0]
    assert read == {"all": written, "system": written - 100, "nothing": 0}[kept]


def test_an_entry_is_readable_only_once_its_response_begins(claude):
    arrived = Event()
    claude.reply(lambda request: arrived.set() or Reply("Slow", delay=3600))
    with closing(connect(claude, body(user(tokens(1000, MARK))))):
        assert arrived.wait(30)
        assert [split(send(claude, user(tokens(1000, MARK))))[0] for _ in range(2)] == [0, 1000]


def test_max_tokens_zero_warms_the_cache_and_a_failure_does_not(claude):
    claude.fail(529)
    send(claude, user(tokens(1000, MARK)))
    warming = send(claude, user(tokens(1000, MARK)), max_tokens=0)
    assert (warming.json["content"], split(warming)) == ([], (0, 1000, 0))
    assert split(send(claude, user(tokens(1000, MARK)))) == (1000, 0, 0)


@pytest.mark.parametrize(
    ("reply", "fields", "dollars"),
    [
        (Reply("x", usage={"input_tokens": 100_000, "output_tokens": 0}), {"model": "claude-haiku-5-5"}, "0.01"),
        (Reply("x", usage={"input_tokens": 100_002, "output_tokens": 0}), {"model": "claude-haiku-5-5"}, "0.050001"),
        (Reply("x", usage={"input_tokens": 0, "output_tokens": 1000}, model="claude-opus-5-6"), {}, "0.02"),
        (Reply("x", usage={"input_tokens": 0, "output_tokens": 1000}), {"inference_geo": "us"}, "0.011"),
        (Reply(usage={"input_tokens": 0, "server_tool_use": {"web_search_requests": 3}}), {}, "0.03"),
        (Reply(stop_reason="refusal"), {}, "0"),
        (Reply(stop_reason="refusal", stop_details={"type": "refusal", "category": "bio"}), {}, "0.000004"),
    ],
)
def test_the_bill(claude, reply, fields, dollars):
    claude.reply(reply)
    send(claude, **fields)
    assert claude.bill == Decimal(dollars)


def test_requests_are_limited_for_each_model_and_refill(claude):
    claude.rate_limit = RateLimit(requests=2)
    first, second, third = (send(claude) for _ in range(3))
    assert [each.headers["anthropic-ratelimit-requests-remaining"] for each in (first, second, third)] == [
        "1",
        "0",
        "0",
    ]
    assert (third.status, third.headers["anthropic-ratelimit-requests-limit"]) == (429, "2")
    assert send(claude, model="claude-opus-5-6").status == 200
    claude.advance(int(third.headers["retry-after"]))
    assert [send(claude).status for _ in range(2)] == [200, 429]
    assert claude.statuses == {200: 4, 429: 2}


def test_cache_reads_do_not_count_towards_the_input_limit(claude):
    claude.rate_limit = RateLimit(input_tokens=1100)
    assert [send(claude, system=[tokens(1000, MARK)]).status for _ in range(3)] == [200] * 3
    assert "1,100 input tokens per minute" in send(claude, system=[tokens(1000)]).error


def test_output_is_counted_afterwards(claude):
    claude.rate_limit = RateLimit(output_tokens=100)
    claude.reply("abcd" * 200)
    assert [send(claude).status for _ in range(2)] == [200, 429]
