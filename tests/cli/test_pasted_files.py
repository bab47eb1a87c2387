"""JSON, TOML and front matter as people type and paste them."""

import json

import pytest
from support.command import lobes as command

import lobes

NBSP = "\xa0"
TEXT = f'see http://x.org /* a */ ,] ,}} "b" \\ c{NBSP}d ```'
ROW = json.dumps({"text": TEXT}, ensure_ascii=False)[:-1] + ', "n": 0.00000010'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.json", f"// Exported\n[{ROW},}}, /* the\nlast */ {ROW}}}, // done\n]"),
        ("in.json", f"\n```json\n[\n{NBSP * 2}{ROW}}},\n{NBSP * 2}{ROW}}}\n]\n```\n"),
        ("in.json", f"// Exported\n{ROW}}} // one\n{ROW}}}"),
        ("in.jsonl", f"```\r\n// Exported\r\n{ROW},}}\r\n{ROW}}},\r\n```"),
        ("in.jsonl", f"```json\n// Exported\n[\n{ROW}}},\n{ROW}}}\n]\n```"),
        ("in.json", f"{ROW}}},\n{ROW}}}"),
        ("in.json", f'{{"data": [{ROW}}},\n{ROW}}}]}}'),
        ("in", f"/* Exported */\n[{ROW}}}, {ROW}}}]"),
    ],
)
def test_a_table(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    rows = lobes.read_table(tmp_path / name)
    assert rows == [{"text": TEXT, "n": 1e-7}] * 2 and rows[0]["n"].spelling == "0.00000010"


@pytest.mark.parametrize("fault", ['{"a": 1/* */2}', '{"a": "C:\\Users"}', '{"a": 1} /* open', '{"a": 1,, }'])
def test_a_real_fault_is_named_by_its_own_line(tmp_path, fault):
    (tmp_path / "in.json").write_text(f"```json\n/* a\nb */ [\n{fault}]\n```")
    with pytest.raises(lobes.ConfigError, match="line 4"):
        lobes.read_table(tmp_path / "in.json")


def test_a_schema_is_lenient_and_the_reply_is_not(claude, tmp_path):
    field = json.dumps({"type": "string", "description": TEXT})
    schema = f'```json\n// Triage\n{{"type":{NBSP}"object", "properties": {{"team": {field},}},}}\n```'
    (tmp_path / "schema.json").write_text(schema, encoding="utf-8")
    claude.reply('{"team": "a",}')
    claude.reply({"team": "b"})
    done = command("ask", "Hi", "--schema", tmp_path / "schema.json")
    assert json.loads(done.stdout) == {"team": "b"} and json.dumps(TEXT)[1:-1] in json.dumps(
        claude.requests[0]["output_config"]
    )


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
async def test_a_panel(claude, tmp_path, quote):
    text = f"```toml\n# It's ours\n[[reviewers]]~\n~~id~=~'a'~# One\nsystem =~{quote}~Be~#~fair~{quote}~\n```"
    (tmp_path / "p.toml").write_text(text.replace("~", NBSP), encoding="utf-8")
    claude.call("respond", position="approve", confidence=0.9, explanation="Fine.")
    decision = await lobes.Panel.load(tmp_path / "p.toml", store=":memory:").process({"id": 1})
    assert decision.votes[0].reviewer == "a" and f"Be{NBSP}#{NBSP}fair" in claude.requests[0].system


@pytest.mark.parametrize("system", ["Close~issue~#1~now", '"Close~issue~#1~now"', "|\n~~Close~issue~#1~now"])
async def test_an_agent(tmp_path, system):
    text = f"```markdown\n---~\nname:~ blair~\nmax_turns:~5~# Enough\nsystem:~{system}\n---~\nBe~kind.\n```\n"
    (tmp_path / "a.md").write_text(text.replace("~", NBSP), encoding="utf-8")
    agent = lobes.Agent.load(tmp_path / "a.md")
    prompt = (await agent.system_prompt()).replace(NBSP, "~")
    assert (agent.name, agent.max_turns) == ("blair", 5)
    assert "Close~issue~#1~now" in prompt and "Be~kind." in prompt and "```" not in prompt


@pytest.mark.parametrize("system", ["Rappel~:~soyez bref", "Close ticket~#~12 first"])
async def test_no_break_spaces_that_were_typed_into_a_value_are_its_text(tmp_path, system):
    text = f"---\nmax_turns: 5~# Enough\nsystem: {system}~\n---\n"
    (tmp_path / "a.md").write_text(text.replace("~", NBSP), encoding="utf-8")
    agent = lobes.Agent.load(tmp_path / "a.md")
    assert agent.max_turns == 5 and system.replace("~", NBSP) + "\n" in await agent.system_prompt()


async def test_a_fence_around_the_front_matter_alone_stays_out_of_the_prompt(tmp_path):
    body = "Answer like this:\n```\nyes\n```"
    (tmp_path / "a.md").write_text(f"```yaml\n---\nname: blair\n---\n```\n{body}\n")
    assert await lobes.Agent.load(tmp_path / "a.md").system_prompt() == f"Your name is blair.\n\n{body}"
