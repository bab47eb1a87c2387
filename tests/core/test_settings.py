import itertools
import pickle

import pytest
from support.wire import KEY

import lobes
from lobes.core.models import EFFORTS, MODELS


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"model": "claude/opus", "thinking": "disabled"}, 'always thinks.*effort="low"'),
        ({"model": "claude/haiku/v4.5", "thinking": "adaptive"}, "a number of tokens"),
        ({"model": "claude/haiku/v4.5", "effort": "high"}, "refuses effort"),
        ({"model": "claude/haiku", "thinking": "disabled", "effort": "max"}, "lower effort to 'high'"),
        ({"model": "claude/haiku/v4.5", "thinking": 16_000}, "raise that above"),
        ({"thinking": 10}, "1024 tokens or more"),
        ({"thinking": True}, "thinking must be"),
        ({"effort": "extreme"}, "low, medium"),
        ({"model": 5}, "a model is a slug"),
        ({"max_tokens": 128_001}, "at most 128,000"),
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"max_retries": -1}, "max_retries must be"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"idle_timeout": 0}, "idle_timeout must be"),
        ({"cache": "10m"}, "cache must be"),
        ({"on_mismatch": "ignore"}, "on_mismatch must be"),
        ({"price": {"input": -1, "output": 1}}, "price must be"),
        ({"price": 3}, "price must be"),
        ({"betas": ["a\r\nx-evil: 1"]}, "not the name of a beta"),
        ({"extra_body": {"messages": []}}, "cannot set 'messages'"),
        ({"extra_body": {"metadata": object()}}, "must be a JSON object"),
        ({"extra_body": {"output_config": "high"}}, "output_config"),
        ({"fallback": ["claude/sonet"]}, "did you mean"),
        ({"api_key": "sk-ant-oat01-made-up"}, "setup token.*API key"),
        ({"auth_token": "sk-ant-oat01-made-up"}, "setup token"),
        ({"api_key": " "}, "api_key is empty"),
        ({"api_key": "a\nb"}, "characters that no key has"),
        ({"api_key": KEY, "auth_token": KEY}, "only one of"),
        ({"client": object()}, "client of the anthropic SDK"),
        ({"base_url": "api.example.com"}, "https://"),
        ({"base_url": ["http://127.0.0.1"]}, "https://"),
        ({"base_url": "http://me:pw@127.0.0.1"}, "user or password"),
    ],
)
def test_a_bad_setting_fails_at_construction_with_the_remedy(settings, says):
    with pytest.raises(lobes.ConfigError, match=says) as caught:
        lobes.Claude(**settings)
    assert "made-up" not in str(caught.value)


async def test_a_setup_token_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-oat01-made-up")
    with pytest.raises(lobes.ConfigError, match="ANTHROPIC_API_KEY is a subscription setup token"):
        await lobes.Atom().ask("Hi")


async def test_whatever_thinking_and_effort_are_accepted_the_api_accepts_too(claude):
    claude.retired_models = True
    claude.reply("ok", times=None)
    modes = (None, "adaptive", "disabled", "between_tools", 2048)
    for model, thinking, effort in itertools.product(MODELS, modes, (None, *EFFORTS[2:])):
        try:
            atom = lobes.Atom(lobes.Claude(model.id, thinking=thinking, effort=effort))
        except lobes.ConfigError:
            continue
        await atom.ask("Hi")
    assert claude.count > 100 and not claude.rejected


async def test_each_setting_reaches_the_request(api):
    api.reply(7)
    extra = {"metadata": {"user_id": "u1"}}
    atom = api.atom("claude/sonnet/v4.6", max_tokens=5000, thinking=2048, effort="low", betas="b-1", extra_body=extra)
    await atom.ask("Hi", output=int)
    sent = api.requests[0]
    assert (sent["max_tokens"], sent["metadata"], sent.betas) == (5000, extra["metadata"], ["b-1"])
    assert sent["thinking"] == {"type": "enabled", "budget_tokens": 2048}
    assert sent["output_config"].keys() == {"effort", "format"}


async def test_only_a_consumer_or_a_long_reply_makes_it_stream(api):
    api.reply("ok", times=2)
    atom = api.atom()
    assert [(await atom.ask("Hi", max_tokens=cap)).output for cap in (21_333, 21_334)] == ["ok", "ok"]
    assert [request.get("stream") for request in api.requests] == [None, True]


async def test_an_unknown_model_works_and_is_sent_no_beta_or_schema(claude):
    claude.unknown_models = True
    claude.reply([1])
    result = await lobes.Atom("some-new-model").ask("Hi", output=list[int])
    assert (result.output, result.cost.total) == ([1], None)
    assert claude.requests[0].keys() == {"model", "max_tokens", "messages"} and not claude.requests[0].betas


def test_none_means_no_fallback_and_no_betas():
    claude = lobes.Claude(fallback=None, betas=None)
    assert claude.fallback == claude.betas == ()


async def test_a_used_atom_and_its_errors_can_go_to_another_process(claude):
    claude.reply("Cut", stop_reason="max_tokens")
    atom = lobes.Atom(lobes.Claude(max_tokens=9), briefs="Be terse.")
    with pytest.raises(lobes.TruncatedError) as caught:
        await atom.ask("Hi")
    copy, error = pickle.loads(pickle.dumps((atom, caught.value)))
    assert (copy.briefs, error.max_tokens, error.cost, str(error)) == (
        atom.briefs,
        9,
        caught.value.cost,
        str(caught.value),
    )
