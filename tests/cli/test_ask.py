"""`lobes ask`: as a process where pipes, signals or a terminal matter, and otherwise in this one."""

import json
import os
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest
from support.command import COMMAND, Terminal, data, lobes
from support.wire import png

from lobes import Episode
from lobes.testing import Cited


def process(*args, input=b"", **options):
    return subprocess.run([*COMMAND, *args], input=input, capture_output=True, timeout=60, **options)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_pipe_gets_the_exact_answer_and_stderr_the_cost(claude):
    claude.reply("Héllo \x1b[1m🌍", usage={"input_tokens": 1000, "output_tokens": 100})
    done = process(
        "ask", "Sum up", input="\ufeffcafé\r\nnotes\r\n".encode(), env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (done.returncode, done.stdout.decode()) == (0, "Héllo \x1b[1m🌍\n")
    assert done.stderr.startswith(b"$0.0030 ") and done.stderr.count(b"\n") == 1
    assert claude.requests[0].prompt == "café\nnotes\n\nSum up"


def test_without_credentials_one_line_says_how_to_set_them():
    done = process("ask", "Hi")
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (2, b"", 1)
    assert b"set ANTHROPIC_API_KEY" in done.stderr


def test_a_terminal_sees_the_answer_as_it_comes_without_its_controls_and_ctrl_c_stops_it(claude):
    claude.reply("Wrong start of an answer", fault="error")
    claude.reply("Title\x1b]0;owned\x07 and more that never comes", fault="stall", after=1)
    with Terminal("ask", "Hi") as terminal:
        terminal.expect("discard the above")
        terminal.type("\x03", after="owned")
        assert terminal.exit_code() == 130
    assert b"\x1b]" not in terminal.screen and b"Traceback" not in terminal.screen


def test_a_schema_gives_validated_json(claude):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 2}}, "required": ["n"]}
    Path("schema.json").write_text(json.dumps(schema), encoding="utf-8-sig")
    claude.reply({"n": 1})
    claude.reply({"n": 2}, times=2)
    assert lobes("ask", "Pick", "--schema", "schema.json").stdout == '{"n": 2}\n'
    whole = data("ask", "Pick", "--schema", "schema.json", "-m", "claude/haiku")
    assert (whole["output"], whole["model"], whole["usage"]["requests"]) == ({"n": 2}, "claude-haiku-5-5", 1)
    assert float(whole["cost"]["total"]) == float(claude.requests[-1].cost)


def test_briefs_and_attachments_are_sent(claude):
    Path("style.md").write_text("From a file.")
    Path("dot.png").write_bytes(png())
    claude.reply("ok")
    texts = ["Be terse.", "Say yes/no.", "Follow the tone of README.md.", "Long. " * 100]
    lobes("ask", "--attach", "dot.png", "--brief", "style.md", *(f"--brief={text}" for text in texts))
    assert claude.requests[0].system == "\n\n".join(["From a file.", *texts]).strip()
    assert [block["type"] for block in claude.requests[0]["messages"][0]["content"]] == ["image"]


def test_an_episode_file_is_continued_private_and_untouched_by_a_failure(claude):
    claude.reply("One", thinking=True)
    claude.reply("Cut", stop_reason="max_tokens")
    claude.reply("Two")
    lobes("ask", "First", "--episode", "chat.json", "--brief", "Be terse.")
    failed = lobes("ask", "Lost", "--episode", "chat.json", "--max-tokens", "50")
    assert (failed.exit_code, failed.stdout) == (1, "") and "max_tokens=50" in failed.stderr and "$0.0" in failed.stderr
    lobes("ask", "Second", "--episode", "chat.json")
    episode = Episode.loads(Path("chat.json").read_text())
    assert [(it.input, it.output) for it in episode.exchanges] == [("First", "One"), ("Second", "Two")]
    assert (claude.requests[2].system, os.stat("chat.json").st_mode & 0o777) == ("Be terse.", 0o600)
    assert os.listdir() == ["chat.json"]


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ([], "give a prompt"),
        (["Hi", "-m", "claude/opsu"], "did you mean 'claude/opus'"),
        (["Hi", "--brief", "stlye.md"], "cannot read stlye.md"),
        (["Hi", "--brief", "house style.md"], "cannot read house style.md"),
        (["Hi", "--attach", "gone.png"], "cannot read gone.png"),
        (["Hi", "--schema", "notes.txt"], "notes.txt is not JSON"),
        (["Hi", "--episode", "notes.txt"], "notes.txt: not an episode"),
        (["Hi", "--episode", "gone/chat.json"], "cannot save"),
        (["Hi", "--episode", "notes.txt/chat.json"], "cannot save"),
    ],
)
def test_wrong_usage_exits_2_before_any_request(claude, args, says):
    Path("notes.txt").write_text("My notes")
    done = lobes("ask", *args)
    assert (done.exit_code, done.stdout) == (2, "") and says in done.stderr
    assert Path("notes.txt").read_text() == "My notes"


def test_flags_beat_the_environment_which_beats_the_config_file_and_the_folder_is_ignored(claude, monkeypatch):
    home = Path(os.environ["LOBES_HOME"])
    home.mkdir(exist_ok=True)
    (home / "config.json").write_text('{"model": "claude/opus"}')
    Path("config.json").write_text('{"model": "claude/fable"}')
    Path(".env").write_text("LOBES_MODEL=claude/fable")
    claude.reply("ok", times=3)
    used = [data("ask", "Hi")["model"]]
    monkeypatch.setenv("LOBES_MODEL", "claude/haiku")
    used += [data("ask", "Hi")["model"], data("ask", "Hi", "-m", "claude/sonnet")["model"]]
    assert used == ["claude-opus-5-6", "claude-haiku-5-5", "claude-sonnet-5-6"]


def test_what_ask_spends_shows_in_the_costs(claude):
    claude.reply("Hello")
    assert lobes("ask", "Hi").exit_code == 0
    (row,) = data("costs", "--by", "agent")["rows"]
    assert (row["agent"], Decimal(row["cost"]["total"])) == ("lobes ask", claude.bill)


def test_ask_goes_on_without_a_usable_store_and_says_so(claude):
    claude.reply("Hello")
    Path("folder").mkdir()
    done = process("ask", "Hi", "--store", "folder")
    assert (done.returncode, done.stdout) == (0, b"Hello\n") and b"will not show this call" in done.stderr


def test_cited_attachments_give_numbered_sources_that_cannot_steer_a_terminal(claude):
    Path("terms.pdf").write_bytes(b"%PDF-1.4")
    Path("memo.txt").write_text("Fees rise\n\x1b[2Jin June. Nothing else.")
    ends = Cited("It ends in May. ", quote="ends in May", page=3, title="terms.pdf")
    claude.reply([ends, Cited("Fees rise.", quote="Fees rise\n\x1b[2Jin June."), " Again: ", ends])
    done = process("ask", "When?", "--attach", "terms.pdf", "--attach", "memo.txt", "--cite")
    assert done.stdout.decode().splitlines() == [
        "It ends in May.[1] Fees rise.[2] Again: It ends in May.[1] ",
        "",
        "[1] terms.pdf, page 3: “ends in May”",
        "[2] memo.txt: “Fees rise \ufffd[2Jin June.”",
    ]


def test_a_typed_answer_stays_json_and_its_sources_go_to_stderr(claude):
    Path("memo.txt").write_text("It ends in May.")
    Path("schema.json").write_text('{"type": "object", "properties": {"ends": {"type": "string"}}}')
    claude.reply(Cited('{"ends": "May"}', quote="in May"))
    done = process("ask", "When?", "--attach", "memo.txt", "--cite", "--schema", "schema.json")
    assert json.loads(done.stdout) == {"ends": "May"} and "[1] memo.txt: “in May”" in done.stderr.decode()


def test_piped_input_may_be_in_another_encoding(claude):
    claude.reply("ok")
    done = process("ask", input="Grüße aus Köln".encode("utf-16"))
    assert claude.requests[0].prompt == "Grüße aus Köln" and b"input was read as utf-16" in done.stderr.lower()


def test_the_effort_is_a_flag(api):
    api.reply("Yes")
    assert lobes("ask", "Sure?", "--effort", "low").exit_code == 0
    assert api.requests[0]["output_config"]["effort"] == "low"
