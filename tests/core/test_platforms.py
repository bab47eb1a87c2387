"""Bedrock, Vertex and Foundry, through the SDK's clients for them."""

import asyncio
from decimal import Decimal

import anthropic
import pytest
from support.wire import KEY, answering, message

import lobes
from lobes.core.models import find
from lobes.testing import Simulator, plausible
from lobes.wire.source import served_model, terms_for

CLOUDS = ("bedrock", "vertex", "foundry")


def client(platform, url="http://127.0.0.1:9", region=None):
    if platform == "bedrock":
        return anthropic.AsyncAnthropicBedrock(api_key=KEY, aws_region=region or "us-east-1", base_url=url)
    if platform == "vertex":
        return anthropic.AsyncAnthropicVertex(region=region or "global", project_id="p", access_token=KEY, base_url=url)
    return anthropic.AsyncAnthropicFoundry(api_key=KEY, base_url=url)


@pytest.mark.parametrize("platform", CLOUDS)
async def test_a_refusal_of_schemas_is_met_once_by_all_the_rows_in_flight(platform):
    with Simulator(platform=platform) as api:
        api.reply(True, times=None)
        shared = client(platform, api.url)
        asks = (lobes.Atom(lobes.Claude(client=shared)).ask(f"Is {n} odd?", output=bool) for n in range(12))
        assert [result.output for result in await asyncio.gather(*asks)] == [True] * 12
    assert api.statuses == {400: 1, 200: 12}


async def test_a_job_that_met_a_refusal_is_replayed_without_a_request(tmp_path):
    with Simulator(platform="vertex") as api:
        api.reply(True, times=None)
        atom = lobes.Atom(lobes.Claude(client=client("vertex", api.url)))
        for asker in (atom, atom, lobes.Atom(lobes.Claude(client=client("vertex", api.url)))):
            rows = asker.map(list("abcd"), output=bool, job="j", store=tmp_path / "s.db")
            assert [row.result.output async for row in rows] == [True] * 4
    assert api.statuses == {400: 1, 200: 4}


async def test_a_refused_beta_is_not_asked_for_again():
    refusal = 400, {"error": {"message": "Unexpected value(s) `new-2027` for the `anthropic-beta` header."}}
    async with answering(refusal, betas=["new-2027"]) as (claude, sent):
        for _ in range(3):
            with pytest.raises(lobes.APIError, match="new-2027"):
                await lobes.Atom(claude).ask("Hi")
    assert len(sent) == 1


async def test_a_model_that_bedrock_has_no_schemas_for_is_not_asked_for_one():
    with Simulator(platform="bedrock") as api:
        api.reply(True)
        await lobes.Atom(lobes.Claude("claude/haiku", client=client("bedrock", api.url))).ask("Odd?", output=bool)
    assert api.statuses == {200: 1}


@pytest.mark.parametrize("platform", CLOUDS)
async def test_a_panel_votes_where_strict_tools_are_refused(platform):
    with Simulator(platform=platform) as api:
        api.reply(plausible, times=None)
        claude = lobes.Claude(client=client(platform, api.url))
        panel = lobes.Panel([lobes.Reviewer(name, model=claude) for name in ("a", "b", "c")], store=":memory:")
        await panel.process({"id": "1", "title": "Pay it?"})
    assert api.statuses == {400: 1, 200: 3}


@pytest.mark.parametrize(
    ("platform", "region", "model", "id", "premium"),
    [
        ("bedrock", "us-west-2", "claude/sonnet/v5.6", "us.anthropic.claude-sonnet-5-6", "1.1"),
        ("bedrock", "eu-west-1", "claude/opus/v4.6", "eu.anthropic.claude-opus-4-6-v1", "1.1"),
        ("bedrock", "ap-south-1", "claude-haiku-4-5", "global.anthropic.claude-haiku-4-5-20251001-v1:0", "1"),
        ("bedrock", "us-gov-west-1", "claude/opus/v5", "us-gov.anthropic.claude-opus-5", "1.2"),
        ("bedrock", "us-east-1", "claude/sonnet/v4", "us.anthropic.claude-sonnet-4-20250514-v1:0", "1"),
        ("bedrock", "us-east-1", "global.anthropic.claude-opus-5", "global.anthropic.claude-opus-5", "1"),
        ("vertex", "us-east5", "claude/haiku/v4.5", "claude-haiku-4-5@20251001", "1.1"),
        ("vertex", "global", "claude-opus-5@default", "claude-opus-5@default", "1"),
        ("foundry", None, "claude-opus-5-fast", "claude-opus-5-fast", "1"),
    ],
)
def test_ids_and_premiums(platform, region, model, id, premium):
    claude = lobes.Claude(model, client=client(platform, region=region))
    terms = terms_for(claude, transport := claude.route.transport())
    assert (served_model(claude, transport).id, terms.premium if terms.regional else 1) == (id, Decimal(premium))
    assert find(id).known and terms.fast == id.endswith("-fast")


@pytest.mark.parametrize(
    "refusal",
    [
        (400, {"message": "Input is too long for requested model."}),
        (400, [{"error": {"code": 400, "message": "Prompt is too long"}}]),
        (400, {"error": {"message": "This model's maximum context length is 8192 tokens."}}),
        (500, {"error": {"message": "litellm.ContextWindowExceededError: no room"}}),
        (400, {"error": {"message": "Provider returned error", "metadata": {"raw": "input tokens exceeded"}}}),
    ],
)
async def test_any_wording_of_a_full_context_brings_a_summary(refusal):
    async with answering(message(), refusal, message("We met."), message("Done."), model="other") as (claude, sent):
        agent = lobes.Agent(claude)
        assert (await agent.run("More", on=(await agent.run("Hi")).episode)).output == "Done."
    assert "We met." in sent[-1]["messages"][0]["content"][0]["text"]


async def test_a_gateways_refusal_is_met_once_though_each_row_has_its_own_claude():
    with Simulator(platform="foundry") as api:
        api.reply(True, times=None)
        for _ in range(3):
            await lobes.Atom(lobes.Claude(api_key=KEY, base_url=api.url)).ask("Odd?", output=bool)
    assert api.statuses == {400: 1, 200: 3}


async def test_a_file_that_a_fallback_made_is_read_from_its_account():
    with Simulator() as first, Simulator() as second:
        first.fail(529)
        second.reply("Made.", files={"a.txt": b"Hi"})
        other = lobes.Claude(api_key=KEY, base_url=second.url)
        result = await lobes.Atom(lobes.Claude(api_key=KEY, base_url=first.url, max_retries=0, fallback=other)).ask(
            "Go"
        )
        assert await result.files[0].read() == b"Hi"
