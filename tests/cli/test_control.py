"""Teams, changed arguments, external calls and forks, from the command."""

import json

import pytest
from support.command import data, done, lobes, offered


@pytest.fixture
def lead(blair):
    (file := blair.with_name("lead.md")).write_text("---\nagents: [blair.md]\n---\nYou lead.")
    return file


def test_a_childs_call_is_approved_with_other_arguments_and_shown_nested(api, blair, lead):
    api.call("blair", prompt="Refund it")
    api.call("refund", order="7")
    api.reply("Refunded")
    api.reply("All done")
    parked = lobes("run", lead, "Go", "--session", "s")
    assert parked.exit_code == 3 and "blair > refund" in parked.stderr
    approve = offered(parked.stderr, "approve")
    for wrong in ("{", "[1]", '{"order": []}'):
        assert lobes(*approve, "--args", wrong).exit_code == 2
    approved = lobes(*approve, "--args", '{"order": "8"}')
    assert (approved.stdout, done(blair)) == ("All done\n", ["8"])
    shown = lobes("sessions", "show", "s").stdout
    assert '  | changed to: {"note": "", "order": "8"}\n' in shown and "  | blair: Refunded\n" in shown


def test_an_external_call_is_answered(api, tmp_path):
    (tmp_path / "asking_tools.py").write_text(
        "import lobes\n@lobes.tool(external=True)\ndef ask(question: str) -> str: ...\n"
    )
    (tmp_path / "desk.md").write_text("---\ntools: [asking_tools:ask]\n---\nYou ask.")
    api.call("ask", question="City?")
    api.reply("Paris it is")
    parked = lobes("run", tmp_path / "desk.md", "Go", "--session", "s")
    assert parked.exit_code == 3 and "lobes approve" not in parked.stderr
    answer = offered(parked.stderr, "answer")[:-2]
    assert lobes(*answer).exit_code == 2
    assert lobes(*answer, input="Paris\n").stdout == "Paris it is\n" and api.requests[1].prompt == "Paris"


def test_a_session_is_forked(api, blair):
    api.reply("Fine", times=None)
    for prompt in ("One", "Two"):
        lobes("run", blair, prompt, "--session", "s")
    assert lobes("sessions", "fork", "s", "--before-turn", 2, "--to", "f").stdout == "f\n"
    lobes("run", blair, "Three", "--session", "f")
    assert [turn["prompt"] for turn in data("sessions", "show", "f")["history"]] == ["One", "Three"]
    assert data("sessions", "fork", "s")["turns"] == 2


@pytest.mark.parametrize("schema", ["refunded: bool", "shape.json"])
def test_the_offered_command_repeats_the_schema(api, blair, tmp_path, monkeypatch, schema):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shape.json").write_text('{"type": "object", "properties": {"refunded": {"type": "boolean"}}}')
    api.call("refund", order="7")
    api.reply({"refunded": True})
    approve = offered(lobes("run", blair, "Go", "--session", "s", "--schema", schema).stderr, "approve")
    monkeypatch.chdir(tmp_path.parent)
    assert json.loads(lobes(*approve, "--note", "By phone").stdout) == {"refunded": True}
    assert data("sessions", "show", "s")["history"][0]["steps"][0]["decision"]["reason"] == "By phone"
