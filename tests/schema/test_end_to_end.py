import datetime as dt
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, create_model

import lobes
from lobes.events import Partial


class Line(BaseModel):
    span: tuple[int, int]
    price: Decimal


class Invoice(BaseModel):
    reasoning: str
    status: Literal["paid", "due"]
    issued: dt.datetime
    lines: dict[int, Line]
    tags: Annotated[set[str], Field(max_length=2)] = set()


class Tree(BaseModel):
    children: "list[Tree]"


INVOICE = Invoice(
    reasoning="It says so.",
    status="due",
    issued=dt.datetime(2026, 3, 1, 9, 30),
    lines={7: Line(span=(1, 2), price=Decimal("0.12345678901234567890"))},
    tags={"bolts"},
)
Wide = create_model("Wide", **{f"f{n}": (int, 0) for n in range(87)})


@pytest.mark.parametrize("model", ["claude/sonnet", "claude/haiku"])
@pytest.mark.parametrize(
    ("output", "value"),
    [
        (Invoice, INVOICE),
        (Invoice | None, None),
        (list[Invoice], [INVOICE]),
        (dict[str, int], {"value": 1}),
        (tuple[str, bool], ("a", True)),
        (Literal["a", "b"], "b"),
        ({"type": "object", "additionalProperties": {"type": ["integer", "null"], "minimum": 1}}, {"a": 1, "b": None}),
    ],
)
async def test_the_api_enforces_the_schema_and_the_value_comes_back(claude, model, output, value):
    claude.reply(value)
    assert (await lobes.Atom(model).ask("Go", output=output)).output == value
    [request] = claude.requests
    assert request.schema


@pytest.mark.parametrize(
    ("output", "text", "value"),
    [
        (Tree, '{"children": [{"children": []}]}', Tree(children=[Tree(children=[])])),
        (dict[str, Any], '{"a": [1]}', {"a": [1]}),
        (Wide, '{"f86": 1}', Wide(f86=1)),
    ],
    ids=["self-referring model", "any", "many optional fields"],
)
async def test_the_schema_goes_in_the_prompt_when_it_cannot_be_enforced(claude, output, text, value):
    claude.reply(f"Here:\n```json\n{text}\n```")
    assert (await lobes.Atom("claude-haiku-4-5").ask("Go", output=output)).output == value
    [request] = claude.requests
    assert request.schema is None
    assert "JSON Schema" in str(request["messages"])


async def test_a_broken_length_limit_is_asked_again_a_bounded_number_of_times(claude):
    output = Annotated[list[int], Field(max_length=1)]
    claude.reply([1, 2])
    claude.reply([1])
    assert (await lobes.Atom().ask("Go", output=output)).output == [1]
    assert "at most 1 item" in str(claude.requests[1]["messages"][-1])

    claude.reply([1, 2], times=3)
    with pytest.raises(lobes.InvalidOutputError) as caught:
        await lobes.Atom().ask("Go", output=output)
    assert "at most 1 item" in caught.value.errors[0]


async def test_streamed_partials_have_the_callers_shape(claude):
    scores = {f"player {n}": (n, "ok") for n in range(30)}
    claude.reply(scores)
    async with lobes.Atom().stream("Go", output=dict[str, tuple[int, str]]) as stream:
        partials = [event.value async for event in stream if isinstance(event, Partial)]
        assert (await stream.result()).output == scores
    assert len(partials) > 1
    assert all(partial.keys() <= scores.keys() for partial in partials)
    assert partials[-1]["player 0"] == [0, "ok"]


async def test_a_bad_output_costs_no_request(claude):
    with pytest.raises(lobes.ConfigError, match=r"\$\.type"):
        await lobes.Atom().ask("Go", output={"type": "text"})
    assert not claude.requests
