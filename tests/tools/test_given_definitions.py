"""`definition=`, `deferred=`, and arguments whose names the API refuses."""

import re
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field
from support.tooling import said

import lobes
from lobes.testing import Call
from lobes.tools import Toolbox

EDITOR = {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool", "max_characters": 500}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def serve(args: dict) -> dict:
    """Say it back."""
    return args


def stock(item: str) -> int:
    """How many there are."""
    return 4


def test_a_function_serves_one_of_anthropics_tools_with_approval(claude, tmp_path):
    ran = []

    def edit(ctx: lobes.Context, args: dict, root: str = "/srv") -> str:
        """Never sent."""
        ran.append((ctx.session, args, root))
        return "Created."

    args = {"command": "create", "path": "a.txt", "file_text": "", "root": "/"}
    agent = lobes.Agent(tools=[lobes.tool(edit, definition=EDITOR, approval=True)], store=tmp_path / "s.db")
    claude.call(EDITOR["name"], **args)
    claude.reply("Done.")
    with pytest.raises(lobes.ApprovalRequired) as parked:
        agent.run_sync("Go", session="s")
    [call] = parked.value.calls
    assert (call.args, ran) == (args, [])
    assert agent.resume_sync("s", approve=[call.id]).output == "Done."
    assert ran == [("s", args, "/srv")]
    assert [{key: it[key] for key in it.keys() - {"cache_control"}} for it in claude.requests[0]["tools"]] == [EDITOR]


async def test_a_json_schema_describes_and_checks_the_one_dict():
    tool = lobes.tool(serve, definition={"name": "weather", "input_schema": SCHEMA})
    assert tool.definition == {"name": "weather", "description": "Say it back.", "input_schema": SCHEMA}
    assert await said(tool, city="Oslo") == '{"city":"Oslo"}'
    with pytest.raises(lobes.ToolError, match="'city' is a required property"):
        tool.parse({})
    again = lobes.tool(tool, name="forecast", deferred=True)
    assert again.definition == tool.definition | {"name": "forecast", "defer_loading": True}
    assert lobes.tool(again, deferred=False).definition == tool.definition | {"name": "forecast"}


def test_further_keys_are_merged_over_the_signatures():
    more = {"allowed_callers": ["code_execution_20260120"], "input_examples": [{"item": "bolt"}]}
    assert lobes.tool(stock, definition=more).definition == lobes.tool(stock).definition | more


def test_a_strict_tool_is_sent_in_the_enforced_subset_and_gets_its_own_types(claude):
    def order(counts: dict[str, int], größe: Annotated[int, Field(ge=1)] = 1) -> str:
        return f"{counts} in size {größe}"

    tool = lobes.tool(order, definition={"strict": True})
    sent = {"counts": [{"key": "bolt", "value": 2}], "grosse": 3}
    claude.reply([Call("order", **sent), Call("order", **sent | {"grosse": 0})])
    claude.reply("Done.")
    lobes.Agent(tools=[tool]).run_sync("Go")
    assert claude.requests[0]["tools"][0]["strict"] is True
    assert "{'bolt': 2} in size 3" in claude.requests[1].prompt
    assert "greater than or equal to 1" in claude.requests[1].prompt
    assert tool.parse(tool.shown(tool.parse(sent))) == {"counts": {"bolt": 2}, "größe": 3}


@pytest.mark.parametrize(
    ("function", "definition", "complaint"),
    [
        (stock, EDITOR, "as one dict"),
        (lambda a, b: a, {"name": "two", "input_schema": SCHEMA}, "as one dict"),
        (serve, {"type": "bash_20250124"}, 'needs the "name"'),
        (serve, {"type": "web_search_20250305", "name": "web_search"}, "without a function"),
        (serve, {"type": "computer_toolset_20260801"}, "cannot serve the toolset"),
        (serve, {"name": "a", "parameters": SCHEMA}, '"input_schema"'),
        (serve, SCHEMA, '"input_schema"'),
        (serve, {"input_schema": {"type": "array"}}, "arguments are an object"),
        (serve, {"input_schema": {"type": "object"}, "strict": True}, "fixed names and types"),
        (stock, {"strict": True, "allowed_callers": ["code_execution_20260120"]}, "cannot be called from code"),
        (stock, {"input_examples": [{"item": 1}]}, "input_examples is invalid: item"),
        (stock, {"defer_loading": True, "cache_control": {"type": "ephemeral"}}, "cannot have cache_control"),
        (stock, "strict", "is a dict"),
    ],
)
def test_a_definition_that_cannot_work_is_refused(function, definition, complaint):
    with pytest.raises(lobes.ConfigError, match=complaint):
        lobes.tool(function, definition=definition)


@pytest.mark.parametrize(
    "bare",
    [
        EDITOR,
        {"type": "memory_20250818", "name": "memory"},
        {"type": "computer_20251124", "name": "computer"},
        {"name": "weather", "input_schema": SCHEMA},
    ],
)
def test_a_bare_dict_that_nobody_would_run_says_what_to_write(bare):
    with pytest.raises(lobes.ConfigError, match=re.escape("lobes.tool(function, definition={")):
        lobes.Agent(tools=[bare])


def test_an_aliased_argument_is_taken_back_as_it_was_shown():
    def find(limit: Annotated[int, Field(alias="$top")]) -> int:
        return limit

    tool = lobes.tool(find, definition={"input_examples": [{"$top": 1}]})
    assert tool.definition["input_examples"] == [{"top": 1}]
    assert tool.parse(tool.shown(tool.parse({"top": 2}))) == {"limit": 2}
    with pytest.raises(lobes.ToolError, match="the same argument"):
        tool.parse({"top": 1, "$top": 2})


@settings(max_examples=40)
@given(st.lists(st.text("a$_é[ 名\n", max_size=3) | st.just("a" * 65), unique=True, min_size=1, max_size=6))
def test_any_names_become_legal_and_come_back(names):
    schema = {"properties": {name: {} for name in names}, "required": names}
    tool = lobes.tool(serve, definition={"input_schema": schema})
    sent = tool.definition["input_schema"]
    assert list(sent["properties"]) == sent["required"]
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in sent["required"])
    args = tool.parse({name: at for at, name in enumerate(sent["required"])})
    assert args == tool.parse(tool.shown(args)) == {name: at for at, name in enumerate(names)}


def test_deferred_tools_are_found_by_a_search_that_lobes_adds(claude, tmp_path):
    def agent(*names):
        tools = [lobes.tool(stock, name=name, deferred=True) for name in names]
        return lobes.Agent(tools=tools, store=tmp_path / "s.db")

    for names in (["zinc"], ["zinc", "tin"]):  # A deploy adds one in the middle of a session.
        claude.call(names[-1], item="bolt")
        claude.reply("Four.")
        assert agent(*names).run_sync("Bolts?", session="s").output == "Four."
        assert claude.requests[-1].prompt == "4"
    assert [it["name"] for it in claude.requests[0]["tools"]] == ["zinc", "tool_search_tool_regex"]

    own = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
    assert Toolbox([own, lobes.tool(stock, deferred=True)]).definitions[1:] == [own]


async def test_code_that_lacks_one_of_anthropics_tools_does_not_spend_its_approval(claude, store):
    bash = lobes.tool(lambda args: "ran", definition={"type": "bash_20250124", "name": "bash"}, approval=True)
    claude.call("bash", command="ls")
    with pytest.raises(lobes.ApprovalRequired) as parked:
        await lobes.Agent(tools=[bash], store=store).run("Go", session="s")
    approve = [call.id for call in parked.value.calls]
    with pytest.raises(lobes.ConfigError, match="calls the tool bash"):
        await lobes.Agent(store=store).resume("s", approve=approve)
    claude.reply("Done")
    await lobes.Agent(tools=[bash], store=store).resume("s", approve=approve)
    assert claude.requests[-1].prompt == "ran"
