from __future__ import annotations

import datetime
import enum
import functools
import re
import socket
import subprocess
import sys
from typing import TYPE_CHECKING, Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field
from support.tooling import CTX, made, said

import lobes
from lobes import ConfigError, Context, ToolError, tool
from lobes.tools import Toolbox, wire_name

if TYPE_CHECKING:
    from decimal import Decimal


def properties(source):
    return made(source).definition["input_schema"]["properties"]


def named(name):
    return tool(lambda: name, name=name)


def test_a_function_is_described_by_its_signature_and_docstring():
    @tool
    def refund(ctx: lobes.Context[Decimal], order: str, cents: int = 100) -> Decimal:
        """Refund an order.

        It takes three days.

        Args:
            ctx: Not for the model.
            order: The order's number.

        Returns:
            A receipt.
        """
        return order, cents

    schema = refund.definition["input_schema"]
    assert refund.definition["description"] == "Refund an order.\n\nIt takes three days.\n\nReturns: A receipt."
    assert list(schema["properties"]) == ["order", "cents"]
    assert schema["properties"]["order"]["description"] == "The order's number."
    assert schema["properties"]["cents"]["default"] == 100
    assert (schema["type"], schema["required"], schema["additionalProperties"]) == ("object", ["order"], False)
    assert refund(CTX, "7") == ("7", 100)
    assert refund.__name__ == "refund"


@pytest.mark.parametrize("doc", ["Find.\n\n:param q: Words.", "Find.\n\nParameters\n----------\nq : str\n    Words."])
def test_other_docstring_styles(doc):
    def find(q: str): ...

    find.__doc__ = doc
    assert made(find).definition["description"] == "Find."
    assert properties(find)["q"]["description"] == "Words."


@pytest.mark.parametrize("section", ["Args:\n    q: Words.", ":param q: Words.", "Parameters\n----------\nq : str"])
def test_prose_after_the_parameters_reaches_the_model_once(section):
    def find(q: str): ...

    find.__doc__ = f"Find.\n\n{section}\n\nNever call this twice."
    assert str(made(find).definition).count("Never call this twice.") == 1


def test_a_note_in_the_annotation_describes_the_parameter():
    def find(a: Annotated[str, "First."], b: Annotated[str, Field(description="Second.")]): ...

    assert [each["description"] for each in properties(find).values()] == ["First.", "Second."]


@pytest.mark.parametrize("args", [{"amount": "nan"}, {"amount": float("nan")}, {"lines": [{"amount": "NaN"}]}])
def test_nan_cannot_slip_under_an_approval_limit(args):
    class Line(BaseModel):
        amount: float

    def pay(amount: float = 0, lines: tuple[Line, ...] = ()): ...

    with pytest.raises(ToolError, match="NaN"):
        made(pay).parse(args)


def test_arguments_become_their_types_with_defaults_filled_in():
    class Size(enum.Enum):
        BIG = "big"

    class Line(BaseModel):
        sku: str

    sentinel = object()

    @tool
    def order(lines: list[Line], day: datetime.date, size: Size = Size.BIG, n: int = Field(2, gt=0), note=sentinel): ...

    args = order.parse({"lines": [{"sku": "a"}], "day": "2026-01-02"})
    expected = {"lines": [Line(sku="a")], "day": datetime.date(2026, 1, 2), "size": Size.BIG, "n": 2, "note": sentinel}
    assert args == expected
    with pytest.raises(ToolError, match=r"(?s)lines.*day.*\bn\b.*colour"):
        order.parse({"lines": [{}], "n": 0, "colour": "red"})


def test_a_list_sent_as_a_json_string_is_decoded():
    def total(numbers: list[int], label: str): ...

    assert made(total).parse({"numbers": "[1, 2]", "label": "[3]"}) == {"numbers": [1, 2], "label": "[3]"}


def test_a_validator_that_crashes_shows_only_its_type():
    def look(key: Annotated[str, AfterValidator(lambda _: {}["secret"])]): ...

    with pytest.raises(ToolError, match=r"^The tool failed with KeyError\.$"):
        made(look).parse({"key": "a"})


async def test_awkward_names_and_every_kind_of_parameter():
    def awkward(schema: int, c: Context, /, json: int, model_x: int, *, _x: int, title: int, function: int, self=7):
        return [schema, c.scope, json, model_x, _x, title, function, self]

    assert await said(awkward, schema=1, json=2, model_x=3, _x=4, title=5, function=6) == '[1,"acme",2,3,4,5,6,7]'


async def test_the_model_cannot_supply_the_context():
    def whose(context: Context[dict] | None = None):
        return context.scope

    assert await said(whose) == "acme"
    with pytest.raises(ToolError, match="context"):
        made(whose).parse({"context": {"scope": "other"}})
    assert "hunter2" not in repr(CTX)


async def test_methods_and_callable_objects():
    class Shop:
        def __init__(self, name):
            self.name = name

        def plain(self, n: int):
            return f"{self.name} {n}"

        @tool(approval=True)
        async def decorated(self, n: int):
            return f"{self.name} {n}"

        @classmethod
        @tool(approval=True)
        def shared(cls, n: int):
            return f"{cls.__name__} {n}"

        async def __call__(self, n: int):
            """Count."""
            return f"{self.name} {n}"

    a, b = Shop("a"), Shop("b")
    sources = [a.plain, a.decorated, b.decorated, b, Shop.shared]
    assert [await said(source, n=1) for source in sources] == ["a 1", "a 1", "b 1", "b 1", "Shop 1"]
    assert await a.decorated(2) == "a 2"
    assert made(a.decorated).may_need_approval and made(Shop.shared).may_need_approval
    assert (made(b).name, made(b).definition["description"]) == ("Shop", "Count.")
    with pytest.raises(ConfigError, match="from an instance"):
        Toolbox([Shop.decorated])


async def test_what_a_partial_fixes_is_hidden_from_the_model():
    def query(db: socket.socket, sql: str, tenant: str, limit: int = 5):
        return [db, sql, tenant, limit]

    fixed = functools.partial(query, "db", tenant="acme")
    assert list(properties(fixed)) == ["sql", "limit"]
    assert await said(fixed, sql="q") == '["db","q","acme",5]'
    with pytest.raises(ToolError, match="tenant"):
        made(fixed).parse({"sql": "q", "tenant": "other"})


async def test_wrapping_a_tool_keeps_its_approval():
    @tool(approval=True, name="bank.pay")
    async def pay(cents: int = 1):
        return cents

    @functools.wraps(pay)
    def traced(*args, **kwargs):
        return pay(*args, **kwargs)

    for source in (tool(pay, timeout=5), functools.partial(pay, cents=1), traced):
        assert (made(source).name, made(source).may_need_approval, await said(source)) == ("bank.pay", True, "1")


def fine(a: int): ...
def starred(*names: str): ...
def keywords(**options: str): ...
def unresolved(amount: Decimal): ...
def opaque(peer: socket.socket): ...
def bare(ctx, a: int): ...
def yields():
    yield


@pytest.mark.parametrize(
    ("function", "options", "why"),
    [
        (starred, {}, r"tool starred: \*names"),
        (keywords, {}, r"\*\*options"),
        (unresolved, {}, "amount.*Decimal"),
        (opaque, {}, "tool opaque.*peer"),
        (bare, {}, "lobes.Context"),
        (yields, {}, "yields"),
        (lambda: 1, {}, "name="),
        ("refund", {}, "not str"),
        (fine, {"name": " "}, "name"),
        (fine, {"approval": "yes"}, "approval"),
        (fine, {"approval": None}, "approval"),
        (fine, {"approval": lambda args: True}, r"\(ctx, args\)"),
        (fine, {"aproval": True}, "aproval"),
        (fine, {"read_only": "no"}, "read_only"),
        (fine, {"timeout": float("nan")}, "timeout"),
    ],
)
def test_bad_definitions_are_refused_at_once(function, options, why):
    with pytest.raises(ConfigError, match=why):
        tool(function, **options)


@given(st.sets(st.text("a_./é\n\ud800", min_size=1, max_size=4) | st.text("a_.", min_size=62, max_size=70)))
def test_wire_names_are_safe_and_distinct(names):
    sent = {wire_name(name) for name in names}
    assert len(sent) == len(names)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in sent)


def test_name_cleaning_never_merges_tools_whatever_their_order():
    slash, plain = named("foo/bar"), named("foo_bar")
    box = Toolbox([slash, plain])
    assert box.definitions == Toolbox([plain, slash]).definitions
    assert (box.get("foo_bar"), box.get(slash.wire_name), box.get("foo/bar")) == (plain, slash, None)
    for twin in (named("foo/bar"), named(slash.wire_name), {"type": "web_search_1", "name": slash.wire_name}):
        with pytest.raises(ConfigError, match="two tools"):
            Toolbox([slash, twin])


def test_the_digest_follows_the_definition():
    assert tool(fine).digest == tool(fine).digest != tool(fine, description="Other.").digest


async def test_server_tools_pass_through():
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}
    async with Toolbox([search, fine]).open() as box:
        assert box.definitions == [made(fine).definition, search]
        assert box.get("web_search") is None
        assert [each.name for each in box] == ["fine"]


@pytest.mark.parametrize("sources", [fine, "fine", ["fine"], [None], [[fine]], [{"name": "a", "input_schema": {}}]])
def test_what_is_not_a_list_of_tools_is_refused(sources):
    with pytest.raises(ConfigError):
        Toolbox(sources)


def test_nothing_heavy_is_imported_until_it_is_needed():
    code = """import sys, lobes.tools as t; t.Toolbox().open(); t.Toolbox([t.MCP("a")])
print({"pydantic", "docstring_parser", "mcp", "anyio"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
