import sys
from decimal import Decimal

import pytest

import lobes

FILE = """\
---
name: blair
model: claude/sonnet
effort: low
tools:
  - shop_tools:price
  - {type: web_search_20250305, name: web_search}
memory: true
max_turns: 7
max_tokens: 900
budget: 0.50
---
You sell tea.

---
And jam.
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    for name in ("shop_tools", "shop_prices"):
        sys.modules.pop(name, None)


def folder_with(folder, text=FILE, price=3):
    folder.mkdir(exist_ok=True)
    (folder / "shop_prices.py").write_text("UNIT = 1")
    (folder / "shop_tools.py").write_text(f"import shop_prices\ndef price(): return {price} * shop_prices.UNIT")
    (folder / "shop.md").write_bytes(text.encode())
    return folder / "shop.md"


@pytest.mark.parametrize(
    "text", [FILE, "\ufeff" + FILE.replace("\n", "\r\n"), "\n" + FILE.replace("---\n", "--- \n", 2)]
)
async def test_a_file_gives_the_agent(claude, store, tmp_path, text):
    path = folder_with(tmp_path, text)
    agent = lobes.Agent.load(path, store=store, defaults=lobes.Claude("claude/haiku", max_retries=0))
    assert (agent.max_turns, agent.budget, agent.claude.max_retries) == (7, Decimal("0.5"), 0)
    claude.call("price")
    claude.reply("Three")
    await agent.run("How much?", session="s", scope="t")
    request = claude.requests[1]
    assert (request["model"], request["max_tokens"]) == (lobes.Claude("claude/sonnet").model.id, 900)
    assert (request["output_config"], request.prompt) == ({"effort": "low"}, "3")
    assert request.system.startswith("Your name is blair.\n\nYou sell tea.\n\n---\nAnd jam.")
    assert (await agent.session("s", scope="t")).file == str(path)


async def test_a_file_of_prose_is_a_persona_named_after_the_file(tmp_path):
    agent = lobes.Agent.load(folder_with(tmp_path, "You sell tea."), max_turns=3)
    assert (await agent.system_prompt(), agent.max_turns) == ("Your name is shop.\n\nYou sell tea.", 3)


def test_each_folder_has_its_own_module_of_one_name(tmp_path):
    paths = [folder_with(tmp_path / str(price), price=price) for price in (1, 2)]
    assert [lobes.Agent.load(path, store=":memory:").tools[0]() for path in paths * 2] == [1, 2, 1, 2]


def test_mcp_servers_start_in_the_files_folder_and_take_keys_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKER_KEY", "hunter2")
    text = "---\nmcp:\n  files: {command: serve, allow: [read]}\n  tracker:\n    url: http://localhost/mcp\n"
    path = folder_with(tmp_path, text + "    headers:\n      Authorization: Bearer ${TRACKER_KEY}\n---")
    files, tracker = lobes.Agent.load(path).tools
    assert (files.name, files.cwd, files.allow) == ("files", str(tmp_path), {"read"})
    assert tracker.headers == {"Authorization": "Bearer hunter2"}


@pytest.mark.parametrize(
    ("front", "cause"),
    [
        ("name: a\ntool: []", "line 3: unknown key 'tool'"),
        ("store: other.db", "line 2: unknown key 'store'"),
        ("name: a\nname: b", "line 3: name is set twice"),
        ("\n\nmax_turns: many", "line 4: max_turns must be a whole number"),
        ("memory: maybe", "line 2: memory must be true or false"),
        ("model: claude/sonet", "line 2: no model has the slug"),
        ("effort: huge", "line 2: .* refuses effort"),
        ("tools:\n - shop_tools:price\n - shop_tools:cost", "line 4: cannot import shop_tools:cost"),
        ("tools:\n - shop_tools: price", "line 3: a tool is named as module:function"),
        ("tools: shop_prices:UNIT", "line 2: a tool is a function"),
        ("mcp:\n - command: x\n   alow: [a]", "line 4: unknown key 'alow'"),
        ("mcp:\n - url: ${NO_SUCH_VARIABLE}", "line 3: .* NO_SUCH_VARIABLE is not set"),
        ("name: a\n\tmodel: b", "line 3: the front matter is not valid YAML"),
        ("name: !!python/name:os.getcwd", "line 2: the front matter is not valid YAML"),
        ("just words", "line 2: expected lines"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, front, cause):
    with pytest.raises(lobes.ConfigError, match=cause):
        lobes.Agent.load(folder_with(tmp_path, f"---\n{front}\n---\nHello"))


def doubling(first, next_from):
    return "system:\n" + "\n".join([f" - &n0 {first}", *(f" - &n{n + 1} {next_from(f'*n{n}')}" for n in range(60))])


@pytest.mark.parametrize(
    "front",
    [
        doubling("[a]", lambda alias: f"[{alias}, {alias}]"),
        doubling("{a: b}", lambda alias: f"{{<<: [{alias}, {alias}]}}"),
        doubling("{a: b}", lambda alias: f"{{? {alias} : {alias}}}"),
        f"system: [&long {'x' * 5000}{', *long' * 5000}]",
        "tools: &loop [{type: a, b: *loop}]",
    ],
    ids=["lists", "merges", "keys", "text", "circle"],
)
def test_aliases_that_would_fill_memory_are_refused(tmp_path, front):
    with pytest.raises(lobes.ConfigError, match=r"aliases .* circular, or expand to more than 1 MiB"):
        lobes.Agent.load(folder_with(tmp_path, f"---\n{front}\n---\nHello"))


def test_ordinary_aliases_work(tmp_path):
    text = "---\nmcp:\n  a: {command: serve, allow: &safe [read]}\n  b: {command: serve, allow: *safe}\n---"
    assert [server.allow for server in lobes.Agent.load(folder_with(tmp_path, text)).tools] == [{"read"}] * 2


def test_front_matter_that_never_closes_is_not_taken_for_a_persona(tmp_path):
    with pytest.raises(lobes.ConfigError, match="no closing"):
        lobes.Agent.load(folder_with(tmp_path, "---\nbudget: 1\nHello"))
