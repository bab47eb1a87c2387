from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field
from support.repls import results, said

import lobes
from lobes.core.models import SLUGS
from lobes.events import Partial, Reset, Text, ToolCall, ToolResult
from lobes.testing import Call


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    at: tuple[int, str]


class Plan(BaseModel):
    steps: list[str]


Pets = list[Annotated[Cat | Dog, Field(discriminator="kind")]]


def test_a_typed_answer_is_priced_and_reads_as_an_exchange(claude, repo):
    claude.call("Read", file_path="app.py")
    claude.reply(Plan(steps=["fix"]))
    result = lobes.Repl(cwd=repo).ask_sync("Plan it", output=Plan)
    assert result.output == Plan(steps=["fix"])
    assert (result.cost.total, result.usage.requests, len(claude.requests)) == (claude.bill, 2, 2)
    assert result.model == SLUGS["claude/code"].id
    assert [(it.input, it.output) for it in result.episode.exchanges] == [("Plan it", '{"steps":["fix"]}')]
    assert (result.series, result.notices) == ((result.episode,), ())


@pytest.mark.parametrize(
    ("output", "value"),
    [
        (Pets, [Cat(kind="cat"), Dog(kind="dog", at=(1, "a"))]),
        (int | None, None),
        ({"$schema": "https://json-schema.org/draft/2020-12/schema", "x-a": 1, "enum": ["a" * 200_000, "b"]}, "b"),
    ],
    ids=["tagged union and tuple", "null", "large schema"],
)
async def test_types_that_claude_code_would_refuse(claude, repo, output, value):
    claude.call("StructuredOutput", value=[it.model_dump() for it in value] if output is Pets else value)
    assert (await lobes.Repl(cwd=repo).ask("Go", output=output)).output == value


@pytest.mark.slow
@pytest.mark.parametrize("slug", [slug for slug in SLUGS if slug.startswith("claude/code")])
async def test_every_slug_sends_its_own_model(claude, repo, slug):
    claude.reply("Hi", times=None)
    try:
        await lobes.Repl(slug, cwd=repo).ask("Hi")
    except lobes.APIError as error:
        assert (error.status, SLUGS[slug].status) == (404, "retired")
    assert {request["model"] for request in claude.requests} == {SLUGS[slug].id}


async def test_large_briefs_attachments_and_settings_reach_the_request(claude, repo):
    claude.reply("Hi")
    brief, model = "Be terse. " * 60_000 + "End.", lobes.Claude("claude/code/opus", effort="low", cache=False)
    await lobes.Repl(model, cwd=repo, briefs=brief).ask("Hi", attach=[repo / "app.py"], max_tokens=5000)
    [request] = claude.requests
    assert "Claude Code" in request.system.partition(brief)[0]
    assert brief in request.system
    assert "print(1)" in request.prompt
    assert (request["max_tokens"], request["output_config"]["effort"]) == (5000, "low")
    assert "cache_control" not in str(request)


async def test_an_invalid_answer_is_sent_back_with_its_errors(claude, repo):
    claude.call("StructuredOutput", steps=3)
    claude.reply(Plan(steps=[]))
    claude.reply(Plan(steps=["a"]))
    result = await lobes.Repl(cwd=repo).ask("Plan", output=Plan, check=lambda plan: bool(plan.steps) or "no steps")
    assert result.output.steps == ["a"]
    [(first, _), (second, _)] = results(claude.requests[-1])
    assert "steps" in first
    assert "no steps" in second


async def test_text_that_fails_its_check_three_times_is_an_error(claude, repo):
    claude.reply("Perhaps", times=3)
    with pytest.raises(lobes.InvalidOutputError, match="yes or no") as caught:
        await lobes.Repl(cwd=repo).ask("Well?", check=lambda text: "say yes or no")
    assert "say yes or no" in claude.requests[-1].prompt
    assert (caught.value.text, caught.value.cost.total) == ("Perhaps", claude.bill)


@pytest.mark.parametrize("output", [Plan, str])
async def test_a_success_with_no_output_is_an_error(claude, repo, output):
    claude.reply(content=[{"type": "text", "text": "I am done." if output is Plan else " "}], times=None)
    with pytest.raises(lobes.InvalidOutputError):
        await lobes.Repl(cwd=repo).ask("Plan", output=output)


async def test_a_success_that_carries_an_error_raises_that_error(claude, repo):
    claude.fail(404, "model: claude-sonet-5", times=None)
    with pytest.raises(lobes.APIError, match="did you mean") as caught:
        await lobes.Repl("claude-sonet-5", cwd=repo).ask("Hi")
    assert (caught.value.status, caught.value.retryable) == (404, False)


async def test_a_bad_key_is_not_retried(claude, repo):
    claude.fail(401, times=None, retry_after=30)
    with pytest.raises(lobes.APIError) as caught:
        await lobes.Repl(cwd=repo).ask("Hi")
    assert (caught.value.status, len(claude.requests)) == (401, 1)


async def test_informational_events_such_as_a_rate_limit_do_not_end_the_run(claude, repo):
    claude.fail(429, retry_after=0)
    claude.reply("Hi", headers={"anthropic-ratelimit-unified-status": "allowed_warning"})
    assert (await lobes.Repl(cwd=repo, billing="subscription").ask("Hi")).output == "Hi"


async def test_a_cut_reply_is_neither_an_answer_nor_a_call(claude, repo):
    claude.reply([Call("Write", file_path="cut", content="x"), "and then " * 9], stop_reason="max_tokens", pace=0.03)
    claude.reply("the last fragment", times=None)
    with pytest.raises(lobes.TruncatedError) as caught:
        await lobes.Repl(cwd=repo).act("Write")
    assert (caught.value.cost.known, caught.value.cost.total) == (claude.requests[0].cost, None)
    assert not (repo / "cut").exists()


@pytest.mark.parametrize("fault", ["drop", *(pytest.param(it, marks=pytest.mark.slow) for it in ("error", "cut"))])
async def test_a_broken_stream_is_asked_again_whole(claude, repo, fault):
    claude.call("Read", file_path="app.py")
    claude.reply([Call("Write", file_path="cut", content="x"), "Lost words. " * 9], fault=fault, after=6, pace=0.02)
    claude.reply("Whole.", times=None)
    async with lobes.Repl(cwd=repo).stream("Go", act=True) as stream:
        events = [event async for event in stream]
        result = await stream.result()
    assert (result.output, result.changed, result.cost.total) == ("Whole.", (), None)
    assert sum(isinstance(event, Reset) for event in events) == 1
    assert "print(1)" in said(claude.requests[-1])
    assert "Lost" not in result.episode.dumps()
    assert not (repo / "cut").exists()


@pytest.mark.parametrize(("limit", "value"), [("max_turns", 2), ("budget", Decimal("0.3"))])
async def test_limits_stop_the_run_before_its_next_call(claude, repo, limit, value):
    for name in "ab":
        claude.reply(Call("Write", file_path=name, content="x"), usage={"output_tokens": 2000})
    model = lobes.Claude(price=lobes.Price(0, 100, 0, 0, 0))
    with pytest.raises(lobes.LimitError) as caught:
        await lobes.Repl(model, cwd=repo, **{limit: value}).act("Write")
    assert (caught.value.limit, caught.value.cost.total) == (limit, Decimal("0.4"))
    assert ((repo / "a").exists(), (repo / "b").exists()) == (True, False)


async def test_an_answer_on_the_last_turn_or_past_the_budget_is_kept(claude, repo):
    claude.reply([1])
    assert (await lobes.Repl(cwd=repo, max_turns=1, budget="1e-9").ask("Go", output=list[int])).output == [1]


async def test_a_fallback_is_priced_as_itself(claude, repo):
    claude.fail(529, when=lambda request: "sonnet" in request["model"], times=None, retry_after=0)
    claude.reply("Hi")
    result = await lobes.Repl(lobes.Claude(fallback="claude/haiku"), cwd=repo).ask("Hi")
    assert (result.model, result.cost.total) == (SLUGS["claude/haiku"].id, claude.bill)
    assert "fallback" in result.notices[0]


async def test_cost_is_split_by_the_model_that_answered(claude, repo):
    haiku = SLUGS["claude/haiku"].id
    claude.reply(Call("Read", file_path="app.py"), model=haiku)
    claude.reply("Hi")
    result = await lobes.Repl(cwd=repo).ask("Hi")
    assert list(result.cost_by_model) == [haiku, result.model]
    assert result.cost_by_model[result.model].total == claude.requests[1].cost
    assert result.cost_by_model[haiku] + result.cost_by_model[result.model] == result.cost
    assert result.to_json()["cost_by_model"][haiku] == result.cost_by_model[haiku].to_json()


async def test_each_request_has_one_span_without_content(claude, repo, spans):
    claude.fail(529, "private error", retry_after=0)
    claude.call("Glob", pattern="private")
    claude.reply("private answer", delay=0.1)
    claude.fail(403)
    await lobes.Repl(cwd=repo).ask("private question")
    with pytest.raises(lobes.APIError):
        await lobes.Repl(cwd=repo).ask("private question")
    requests = [it for it in spans() if it.name.startswith("chat ")]
    assert {it.parent.span_id for it in requests} == {it.context.span_id for it in spans() if it not in requests}
    ended = [(it.status.is_ok, it.attributes.get("gen_ai.response.finish_reasons")) for it in requests]
    assert ended == [(False, None), (True, ("tool_use",)), (True, ("end_turn",)), (False, None)]
    answered = requests[2]
    assert answered.attributes["lobes.cost.usd"] == float(claude.requests[2].cost)
    assert answered.end_time - answered.start_time > 0.05e9  # It began before the reply did.
    assert not any("private" in span.to_json() for span in spans())


async def test_ask_does_not_drop_a_server_tool_in_silence(claude, repo):
    with pytest.raises(lobes.ConfigError, match="server tool web_search_20250305"):
        await lobes.Repl(cwd=repo, tools=[{"type": "web_search_20250305", "name": "web_search"}]).ask("Hi")


async def test_events_come_in_order(claude, repo):
    claude.reply(["Looking.", Call("Read", file_path="app.py")])
    claude.reply(["one step", "and then another step", "and a third"], pace=0.02)
    async with lobes.Repl(cwd=repo).stream("Plan", output=list[str]) as stream:
        events = [event async for event in stream if event.type != "thinking"]
        result = await stream.result()
    assert [type(event) for event in events[:3]] == [Text, ToolCall, ToolResult]
    assert (events[1].args, events[2].name) == ({"file_path": "app.py"}, "Read")
    assert {type(event) for event in events[3:]} == {Partial}
    assert events[3].value != events[-1].value == result.output


async def test_python_tools_run_in_the_caller_in_order_and_with_approval(claude, repo):
    ran = []

    @lobes.tool(read_only=True)
    def peek(ctx: lobes.Context[str], name: str) -> str:
        return ctx.deps + (repo / name).read_text() + "." * 90_000

    @lobes.tool(approval=True)
    def deploy(to: str) -> None:
        ran.append(to)

    def approver(call):
        return call.args["to"] == "test" or "not on Fridays"

    write = Call("Write", file_path="a", content="written")
    claude.reply([write, Call(peek, name="a"), Call(peek), Call(deploy, to="test"), Call(deploy, to="live")])
    claude.reply("Done.")
    await lobes.Repl(cwd=repo, tools=[peek, deploy], deps="deps:", approver=approver).act("Ship")
    _, peeked, invalid, approved, denied = results(claude.requests[-1])
    assert peeked == ("deps:written" + "." * 90_000, False)
    assert (invalid[1], approved[1], denied[1], ran) == (True, False, True, ["test"])
    assert "not on Fridays" in denied[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cwd": "missing"}, "must be a folder"),
        ({"billing": "free"}, "billing must be"),
        ({"setup_token": "t"}, "subscription"),
        ({"shell": "no"}, "True or False"),
        ({"max_turns": 0}, "max_turns"),
        ({"budget": 0, "model": "unpriced"}, "needs the price"),
        ({"tools": [lobes.tool(lambda: 1, name="Read")]}, "another name"),
        ({"tools": [lobes.tool(lambda: 1, name="pay", approval=True)]}, "approver="),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "server tool"),
    ],
)
async def test_mistakes_are_named_before_any_request(claude, repo, options, cause):
    with pytest.raises(lobes.ConfigError, match=cause):
        await lobes.Repl(**{"cwd": repo} | options).act("Go")
