import json
import signal
import subprocess

import pytest
from support.command import COMMAND, Terminal, data, done, lobes, offered, write_agent
from support.postgres import PASSWORD

import lobes as library
from lobes.testing import Call

STEERING = "\x1b]0;owned\x07\x1b[2J\x9b31m\u202e"


def test_a_session_continues_and_only_the_answer_goes_to_stdout(api, blair):
    api.reply(["Looking.", Call("echo", text="order 7")])
    api.reply("Found it.")
    first = lobes("run", blair, "Find this", "--session", "s", input="a log\n")
    assert (first.exit_code, first.stdout) == (0, "Found it.\n")
    assert '→ echo {"text": "order 7"}' in first.stderr and "chatter" in first.stderr and "$" in first.stderr
    assert api.requests[0].prompt == "a log\n\nFind this" and "You run the shop." in api.requests[0].system
    api.reply("Yes.")
    second = data("run", blair, "--session", "s", input="Sure?")
    assert (second["status"], second["output"], second["session"]) == ("done", "Yes.", "s")
    assert "Found it." in json.dumps(api.requests[-1])
    api.reply("Who?")
    lobes("run", blair, "Sure?", "--session", "s", "--scope", "other")
    assert "Found it." not in json.dumps(api.requests[-1])


def test_a_forgotten_agent_file_does_not_begin_a_second_session(api, blair):
    api.reply("Hello")
    lobes("run", blair, "Hi", "--session", "s")
    for command in ("run", "chat"):
        refused = lobes(command, "--session", "s", input="Go on")
        assert refused.exit_code == 2 and str(blair) in refused.stderr


def test_the_effort_flag_beats_the_agent_files(api, tmp_path):
    (file := tmp_path / "calm.md").write_text("---\neffort: high\n---\nBe calm.")
    api.reply("Hello")
    assert lobes("run", file, "Hi", "--effort", "low").exit_code == 0
    assert api.requests[0]["output_config"]["effort"] == "low"


def test_a_file_can_be_attached(api, tmp_path):
    (tmp_path / "notes.txt").write_text("Order 7 is late.")
    api.reply("Read.")
    assert lobes("run", "Summarise notes.md", "--attach", tmp_path / "notes.txt").stdout == "Read.\n"
    assert "Order 7 is late." in json.dumps(api.requests[0])


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ([], "give a prompt"),
        (["hello", "there"], "in quotes"),
        (["typo.md", "Hi"], "cannot read typo.md"),
        (["my agents/blair.md"], "put ./ before it"),
        (["--resume"], "takes --session"),
        (["Hi", "--resume", "--session", "s"], "no prompt"),
        (["Hi", "--session", ""], "is empty"),
    ],
)
def test_wrong_usage_sends_nothing(api, blair, tmp_path, monkeypatch, args, complaint):
    monkeypatch.chdir(tmp_path)
    refused = lobes("run", *args)
    assert refused.exit_code == 2 and complaint in refused.stderr and not api.count


def test_without_a_key_nothing_is_stored():
    refused = lobes("run", "Hi", "--session", "s")
    assert refused.exit_code == 2 and "lobes setup" in refused.stderr and data("sessions", "list") == []


def test_flags_beat_the_environment_which_beats_the_agent_file_which_beats_the_config(api, tmp_path, monkeypatch):
    def sent(*args):
        assert lobes("run", *args, "Hi").exit_code == 0
        return api.requests[-1]["model"].split("-")[1], api.requests[-1]["max_tokens"]

    api.reply("Hello", times=None)
    plain, choosy = write_agent(tmp_path / "a"), write_agent(tmp_path / "b", "model: claude/sonnet\nmax_tokens: 200\n")
    assert sent() == sent(plain) == ("opus", 16_000)
    lobes("setup", "--model", "claude/haiku", "--max-tokens", 100)
    assert sent() == sent(plain) == ("haiku", 100) and sent(choosy) == ("sonnet", 200)
    monkeypatch.setenv("LOBES_MODEL", "claude/opus")
    monkeypatch.setenv("LOBES_MAX_TOKENS", "300")
    assert sent(choosy) == ("opus", 300)
    assert sent(choosy, "--model", "claude/haiku", "--max-tokens", 400) == ("haiku", 400)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "  \n"),
        lambda text: "\n" + text.rstrip(),
    ],
    ids=["crlf", "bom", "trailing spaces", "loose ends"],
)
def test_an_agent_file_as_people_save_it_sends_the_same_request(api, blair, resave):
    api.reply("Hello", times=2)
    lobes("run", blair, "Hi")
    blair.write_bytes(resave(blair.read_text()).encode())
    lobes("run", blair, "Hi")
    assert dict(api.requests[1]) == dict(api.requests[0])


def test_the_printed_command_approves_once_from_any_folder_and_keeps_model_and_schema(api, tmp_path, monkeypatch):
    blair = write_agent(tmp_path / "my agents", "model: claude/sonnet\n")
    monkeypatch.chdir(blair.parent)
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    blair.with_name("s.json").write_text(json.dumps(schema))
    api.call("refund", order="7")
    options = ["--session=-it's $mine", "--scope", "a b", "--store", "x.db", "--schema", "s.json", "-m", "claude/haiku"]
    parked = lobes("run", "blair.md", "Refund", *options)
    assert (parked.exit_code, parked.stdout, done(blair)) == (3, "", []) and '"order": "7"' in parked.stderr
    assert lobes("run", "blair.md", "Hurry", *options).exit_code == 3 and api.count == 1
    monkeypatch.chdir(tmp_path)
    api.reply({"ok": True})
    approved = lobes(*offered(parked.stderr, "approve"))
    assert (approved.exit_code, json.loads(approved.stdout), done(blair)) == (0, {"ok": True}, ["7"])
    assert "haiku" in api.requests[-1]["model"]
    again = lobes(*offered(parked.stderr, "approve"))
    assert again.exit_code == 0 and "already" in again.stderr and done(blair) == ["7"] and api.count == 2
    assert lobes(*offered(parked.stderr, "deny")).exit_code == 2


def test_the_printed_command_holds_no_password(api, blair, store):
    api.call("refund", order="7")
    parked = lobes("run", blair, "Refund", "--store", store)
    assert parked.exit_code == 3 and PASSWORD not in parked.output
    api.reply("Refunded.")
    command = [store if word == "YOUR_STORE_URL" else word for word in offered(parked.stderr, "approve")]
    assert lobes(*command).stdout == "Refunded.\n"


def test_a_partial_decision_leaves_the_rest_waiting(api, blair):
    api.reply([Call("refund", order="1"), Call("refund", order="2")])
    parked = data("run", blair, "Refund both")
    session, (first, second) = parked["session"], (call["id"] for call in parked["pending"])
    assert parked["status"] == "waiting" and second in parked["approve"]
    assert lobes("approve", session).exit_code == 2 and lobes("approve", session, "typo").exit_code == 1
    rest = lobes("approve", session, first, "--by", "dana", "--json")
    assert rest.exit_code == 3 and [call["id"] for call in json.loads(rest.stdout)["pending"]] == [second]
    api.reply("One of two.")
    assert lobes("deny", session, "--all", "--reason", "too late").stdout == "One of two.\n"
    assert done(blair) == ["1"] and "too late" in json.dumps(api.requests[-1].results)
    assert "approved: by dana" in lobes("sessions", "show", session).stdout


@pytest.mark.parametrize("obstacle", ["moved", "renamed", "no key", "--record-only"])
def test_a_decision_is_kept_when_the_session_cannot_go_on(api, blair, monkeypatch, obstacle):
    api.call("refund", order="7")
    lobes("run", blair, "Refund", "--session", "s")
    text = blair.read_text()
    with monkeypatch.context() as patch:
        if obstacle == "moved":
            blair.unlink()
        elif obstacle == "renamed":
            blair.write_text(text.replace("blair", "casey"))
        elif obstacle == "no key":
            patch.delenv("ANTHROPIC_API_KEY")
        recorded = lobes("approve", "s", "--all", *[obstacle] * obstacle.startswith("--"))
    assert recorded.exit_code == 0 and done(blair) == []
    blair.write_text(text)
    api.reply("Refunded.")
    assert lobes(*offered(recorded.stderr, "run")).stdout == "Refunded.\n" and done(blair) == ["7"]


def test_a_programs_session_is_decided_and_left_to_the_program(api, tmp_path):
    @library.tool(approval=True)
    def pay() -> str:
        """Pay."""
        return "paid"

    agent, where = library.Agent(tools=[pay], store=tmp_path / "app.db"), ["--store", tmp_path / "app.db", "--scope="]
    api.call(pay)
    with pytest.raises(library.ApprovalRequired):
        agent.run_sync("Pay", session="s")
    assert data("approve", "s", "--all", *where) == {"status": "queued", "session": "s"}
    assert lobes("run", "--session", "s", "--resume", *where).exit_code == 2 and api.count == 1
    api.reply("Paid.")
    assert agent.resume_sync("s").output == "Paid." and "paid" in json.dumps(api.requests[-1].results)


def test_a_failed_turn_prints_no_fragment_and_the_command_that_finishes_it(api, blair):
    api.reply("Half an ans", stop_reason="max_tokens")
    failed = lobes("run", blair, "Hi", "--session", "s")
    assert (failed.exit_code, failed.stdout) == (1, "") and "--resume" in failed.stderr.splitlines()[-1]
    api.reply("Whole.")
    assert lobes(*offered(failed.stderr, "run")).stdout == "Whole.\n"
    assert lobes("run", "--session", "s", "--resume").stdout == "Whole.\n" and api.count == 2


def test_a_killed_run_resumes_without_repeating_its_call(api, blair):
    api.call("crash")
    assert subprocess.run([*COMMAND, "run", blair, "Go", "-s", "s"], input=b"").returncode == -signal.SIGKILL
    api.reply("I cannot tell whether it worked.")
    assert lobes("run", "--session", "s", "--resume").stdout == "I cannot tell whether it worked.\n"
    assert done(blair) == ["crash"] and "unknown" in json.dumps(api.requests[-1].results)


def test_no_text_of_a_model_or_a_tool_steers_the_terminal(api, blair):
    calls = [Call("echo", text=STEERING), Call("fail", text=STEERING), Call("refund", order=STEERING + "\u200b")]
    api.reply([f"Before{STEERING}after", *calls])
    for command, code in (["run", blair, STEERING, "-s", "s"], 3), (["sessions", "show", "s"], 0):
        with Terminal(*command) as terminal:
            assert terminal.exit_code() == code
        screen = terminal.screen.decode()
        assert "Before" in screen and "\\u202e\\u200b" in screen
        assert not any(control in screen for control in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\u202e"))
