import json
import re
from dataclasses import asdict
from decimal import Decimal

import pytest

import lobes
from lobes.core.models import MODELS, SLUGS, find, resolve


def rates(price):
    return {name: Decimal(str(rate)) for name, rate in price.items() if not name.startswith("batch")}


def test_the_table_agrees_with_the_published_facts(shared):
    facts = json.loads(shared("facts/models.json").read_text())["models"]
    assert {model.id for model in MODELS} == {name for name, fact in facts.items() if not fact["alias_of"]}
    for name, fact in facts.items():
        model, tier, strict = find(name), fact["long_context_tier"], fact["strict_limits"]
        assert asdict(model.price) == rates(fact["price"])
        assert model.price.input / 2 == Decimal(str(fact["price"]["batch_input"]))
        assert model.long_prompt_above == (tier["above_input_tokens"] if tier else None)
        assert not tier or asdict(model.long_prompt_price) == rates(tier["price"])
        limits = [None if limit == "unlimited" else limit for limit in strict.values()] if strict else None
        assert (model.strict and list(asdict(model.strict).values())) == limits
        assert (model.system_role == "yes") == fact["mid_conversation_system"] == fact["mid_conversation_tool_changes"]
        assert model.sampling == fact["sampling_params"]["2023-06-01"]
        for ours, theirs in {
            "status": "status",
            "retires": "retirement_date",
            "cutoff": "knowledge_cutoff",
            "context_window": "context_window",
            "max_output": "max_output_tokens",
            "min_cacheable": "min_cacheable_tokens",
            "thinking": "thinking_types",
            "thinks_by_default": "thinks_by_default",
            "prefix_check": "prefix_check",
            "efforts": "effort_levels",
            "max_effort_without_thinking": "max_effort_with_thinking_off",
            "forced_tools": "forced_tool_choice",
            "prefill": "prefill",
            "compaction": "on_demand_compaction",
        }.items():
            value = getattr(model, ours)
            assert (list(value) if isinstance(value, tuple) else value) == fact[theirs], (name, ours)


def test_every_slug_of_the_spec_resolves_and_versioned_ones_keep_their_id(shared):
    spec = next(shared("spec").glob("000*")).read_text()
    rows = re.findall(r"\| (claude/\S+) \| (claude\S+) \| \$([\d.]+) / \$([\d.]+) ", spec)
    assert len(rows) == 17
    for slug, named, dollars_in, dollars_out in rows:
        model = resolve(slug)
        assert model.description
        if "/v" in slug:
            assert (model.price.input, model.price.output) == (Decimal(dollars_in), Decimal(dollars_out))
        if "/v" in slug or "/code" in slug:
            assert model.id == resolve(named).id


def test_floating_slugs_name_the_newest_active_model():
    named = [SLUGS[slug].id for slug in ("claude/haiku", "claude/sonnet", "claude/opus", "claude/code")]
    assert named == ["claude-haiku-5-5", "claude-sonnet-5-6", "claude-opus-5-6", "claude-sonnet-5-6"]


@pytest.mark.parametrize(
    ("spelling", "slug"),
    [
        ("claude-haiku-4-5", "claude/haiku/v4.5"),
        ("claude-sonnet-4-0", "claude/sonnet/v4"),
        ("claude-3-5-haiku-latest", "claude/haiku/v3.5"),
        ("claude-opus-5", "claude/opus/v5"),
        ("anthropic.claude-haiku-5-5", "claude/haiku/v5.5"),
        ("global.anthropic.claude-opus-5-6", "claude/opus/v5.6"),
        ("us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude/sonnet/v4.5"),
        ("eu.anthropic.claude-opus-4-6-v1", "claude/opus/v4.6"),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-4-7", "claude/opus/v4.7"),
        ("claude-haiku-4-5@20251001", "claude/haiku/v4.5"),
        ("claude-opus-5-7", None),
        ("my-gateway/claude-opus-5", None),
    ],
)
def test_aliases_and_platform_ids_find_their_model_and_are_sent_as_spelled(spelling, slug):
    assert (resolve(spelling).slug, resolve(spelling).id) == (slug, spelling)


@pytest.mark.parametrize(("typo", "meant"), [("claude/sonet", "claude/sonnet"), ("Claude/Opus", "claude/opus")])
def test_a_mistyped_slug_suggests_the_nearest(typo, meant):
    with pytest.raises(lobes.ConfigError, match=f"did you mean '{meant}'"):
        lobes.Atom(typo)


async def test_a_mistyped_id_is_sent_and_its_404_suggests_the_nearest(claude):
    with pytest.raises(lobes.APIError, match="did you mean 'claude/sonnet'"):
        await lobes.Atom("sonnet").ask("Hi")


async def test_a_retired_id_is_sent_and_its_404_names_the_date_and_a_successor(claude):
    with pytest.raises(lobes.APIError, match="2026-11-30: use claude-sonnet-5-6") as caught:
        await lobes.Atom("claude/sonnet/v4.5").ask("Hi")
    assert (caught.value.status, claude.requests[0]["model"]) == (404, "claude-sonnet-4-5-20250929")


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.id)
async def test_every_model_gives_a_typed_answer_and_continues_it_without_forcing_a_tool(claude, model):
    claude.retired_models = True
    claude.reply([1, 2], times=2)
    atom = lobes.Atom(model.slug, briefs="Be terse.")
    first = await atom.ask("Count", output=list[int])
    again = await atom.ask("Again", output=list[int], on=first.episode)
    assert (again.output, again.model, again.notices) == ([1, 2], model.id, ())
    assert first.cost.total + again.cost.total == claude.bill
    sent = claude.requests[0]
    assert sent["max_tokens"] == min(16_000, model.max_output)
    assert not {"tool_choice", "thinking"} & sent.keys() and not sent.betas
    assert (sent.schema is None) == (model.strict is None) == ("JSON Schema" in sent.prompt)
