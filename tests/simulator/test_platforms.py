"""The clouds, as the official SDK's clients meet them."""

import anthropic
import pytest
from support.clouds import CLOUD_CLIENTS
from support.raw import MODEL, closed, output, post, send, tool, user

from lobes.testing import Simulator

PROFILE = f"global.anthropic.{MODEL}"


@pytest.mark.parametrize(
    ("platform", "model", "words", "shape"),
    [
        ("vertex", MODEL, "disallowed feature structured_outputs", list),
        ("foundry", MODEL, "not supported in your workspace", dict),
        ("bedrock", PROFILE, "Extra inputs are not permitted", dict),
    ],
)
def test_a_cloud_answers_its_own_client_and_refuses_schemas(platform, model, words, shape):
    with Simulator(platform=platform) as claude, CLOUD_CLIENTS[platform](claude.url) as client:
        claude.reply("Hello", times=None)
        asked = {"model": model, "max_tokens": 100, "messages": [user("Hi")]}
        assert client.messages.create(**asked).content[-1].text == "Hello"
        assert claude.requests[0]["model"] == model
        for structured in (output(closed()), {"tools": [tool(strict=True)]}):
            with pytest.raises(anthropic.BadRequestError, match=words) as refused:
                client.messages.create(**asked, **structured)
            assert isinstance(refused.value.response.json(), shape)
        assert post(claude, {}, path="/v1/messages/batches").status == 404
        if platform == "bedrock":
            pytest.importorskip("botocore")
        with client.messages.stream(**asked) as stream:
            assert stream.get_final_text() == "Hello"


@pytest.mark.parametrize(
    ("model", "fields", "words"),
    [
        (MODEL, {}, "identifier is invalid"),
        ("us.anthropic.claude-opus-4-6", {}, "identifier is invalid"),
        (f"anthropic.{MODEL}", {}, "on-demand throughput isn't supported"),
        (PROFILE, {"system": "x" * 4000}, "Input is too long"),
        ("us.anthropic.claude-opus-4-6-v1", output(closed()), None),
        ("eu.anthropic.claude-haiku-4-5-20251001-v1:0", output(closed()), None),
    ],
)
def test_bedrock_has_its_own_ids_and_words(claude, model, fields, words):
    claude.platform, claude.context_window = "bedrock", 500
    claude.reply("{}")
    answer = send(claude, model=model, **fields)
    assert words in answer.json["message"] if words else answer.status == 200


@pytest.mark.parametrize(
    ("platform", "served"), [("bedrock", []), ("vertex", ["search"]), ("foundry", ["search", "code", "url"])]
)
def test_server_tools_and_urls_depend_on_the_cloud(claude, platform, served):
    claude.platform = platform
    claude.reply("Hello", times=None)
    uses = {
        "search": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        "code": {"tools": [{"type": "code_execution_20260120", "name": "code_execution"}]},
        "url": {"messages": [user({"type": "document", "source": {"type": "url", "url": "https://example.com/a"}})]},
    }
    assert [name for name, fields in uses.items() if send(claude, model=PROFILE, **fields).status == 200] == served
