"""`lobes jobs`, and the ways in and out of `lobes map`."""

import asyncio
import json
import os
from pathlib import Path

import pytest
from support.bulk import echo

import lobes
from lobes.store import open_store

MAP = ["map", "in.csv", "--prompt", "{text}", "--out", "out.csv"]


@pytest.fixture(autouse=True)
def rows(command):
    Path("in.csv").write_text("id,text\n1,a\n2,b\n3,\n")


def printed(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_job_is_found_exported_and_erased_by_the_name_of_its_output(api, command, store, monkeypatch):
    echo(api)
    assert command(*MAP, "--store", store).exit_code == 0
    [status] = printed(command("jobs", "status", "out.csv", "--store", store, "--json"))
    assert [status[name] for name in ("state", "answers", "failed", "rows")] == ["finished", 2, 0, 3]
    assert "finished" in command("jobs", "list", "--store", store).stdout
    monkeypatch.chdir("..")
    exported = printed(command("jobs", "export", "work/out.csv", "--store", store))
    assert [(row["id"], row["answer"]) for row in exported] == [("1", "A"), ("2", "B"), ("3", None)]
    assert command("jobs", "export", "work/out.csv", "--store", store, "--out", "copy.xlsx").exit_code == 0
    assert lobes.read_table("copy.xlsx")[1]["answer"] == "B"
    os.remove("work/in.csv")
    assert {row["reply"] for row in printed(command("jobs", "export", "work/out.csv", "--store", store))} == {"A", "B"}
    assert command("jobs", "export", "work/out.csv", "--store", store, "--out", "work/out.csv").exit_code == 2
    assert [command("jobs", "erase", "work/out.csv", "--store", store).exit_code for _ in range(2)] == [0, 1]
    assert (printed(command("jobs", "list", "--store", store, "--json")), api.count) == ([[]], 2)


@pytest.mark.parametrize("action", ["cancel", "export"])
def test_a_waiting_batch_is_cancelled_or_collected_by_name(api, command, action):
    echo(api)
    api.batching.delay = 1000
    command(*MAP, "--batch", "--no-wait", "--job", "j")
    assert "j: waiting" in command("jobs", "status", "j").stdout
    api.advance(1000 if action == "export" else 510)
    assert command("jobs", action, "j").exit_code == 0
    [status] = printed(command("jobs", "status", "j", "--json"))
    assert (status["waiting"], status["answers"]) == (0, 2 if action == "export" else 1)


@pytest.mark.parametrize("ending", ["error", "refusal", "max_tokens"])
def test_a_collected_row_without_a_whole_reply_is_not_counted_as_an_answer(api, command, ending):
    echo(api)
    if ending == "error":
        api.fail(400, when=lambda request: request.prompt == "a")
    else:
        api.reply("Half", stop_reason=ending, when=lambda request: request.prompt == "a")
    api.batching.delay = 1000
    command(*MAP, "--batch", "--no-wait", "--job", "j")
    api.advance(1000)
    command("jobs", "export", "j")
    [status] = printed(command("jobs", "status", "j", "--json"))
    assert [status[name] for name in ("answers", "failed", "waiting")] == [1, 1, 0]


@pytest.mark.parametrize("source", ["in [2026]", "in [2026]/*.txt"])
def test_a_job_is_exported_with_its_rows_while_its_files_are_there_and_then_without(api, command, source):
    echo(api)
    Path("in [2026]").mkdir()
    Path("in [2026]/one.txt").write_text("a")
    assert command("map", source, *MAP[2:], "--job", "j").exit_code == 0
    assert [(row["file"], row["answer"]) for row in printed(command("jobs", "export", "j"))] == [("one.txt", "A")]
    os.rename("in [2026]", "done")
    assert [row["reply"] for row in printed(command("jobs", "export", "j"))] == ["A"]


def test_an_export_that_collects_a_batch_keeps_the_failures_of_its_job(api, command, store):
    echo(api)
    api.fail(400, when=lambda request: request.prompt == "a", times=None)
    api.batching.delay = 1000
    for rows in ("1,a\n", "1,a\n2,b\n"):  # The second run collects the first row's error, and submits the other row.
        Path("in.csv").write_text(f"id,text\n{rows}")
        command(*MAP, "--batch", "--no-wait", "--job", "j", "--store", store)
        api.advance(1000)
    # As an evaluation leaves it when one candidate has reported its rows, and another still waits.
    asyncio.run(open_store(store).write(lambda tx: tx.run("UPDATE job_rows SET failed = 1 WHERE sent = 0")))

    def counts():
        [status] = printed(command("jobs", "status", "j", "--store", store, "--json"))
        return [status[name] for name in ("failed", "waiting", "answers")]

    assert counts() == [1, 1, 0]
    command("jobs", "export", "j", "--store", store)
    assert counts() == [1, 0, 1]


@pytest.mark.parametrize("cause", ["budget", "budget, forced", "refused", "no rows"])
def test_a_run_that_gets_no_answer_leaves_a_finished_output_alone(api, command, cause):
    echo(api)
    api.fail(400, when="Again", times=None)
    assert command(*MAP).exit_code == 0
    before = Path("out.csv").read_bytes()
    if cause == "no rows":
        Path("in.csv").write_text("id,text\n")
    flags = ["--budget", "0.0001"] * ("budget" in cause) + ["--force"] * ("forced" in cause)
    done = command(*MAP, "--prompt", "Again: {text}", *flags)
    assert (done.exit_code, Path("out.csv").read_bytes()) == (1, before) and "left as it was" in done.stderr


@pytest.mark.parametrize("prompt", ["Sum it up", "Sum up {text}"])
def test_a_file_with_nothing_but_a_line_break_is_skipped_and_has_not_failed(api, command, prompt):
    Path("notes").mkdir()
    for name, content in {"a": b"two pens", "b": b"\r\n", "c": b"\xef\xbb\xbf"}.items():
        Path(f"notes/{name}.txt").write_bytes(content)
    api.reply("Pens.")
    done = command("map", "notes", "--prompt", prompt, "--out", "out.csv")
    assert done.exit_code == 0 and "2 of them skipped" in done.stderr


def test_a_folder_becomes_a_workbook_with_a_row_for_each_item(api, command):
    Path("notes").mkdir()
    Path("notes/a.txt").write_text("two pens")
    Path("notes/prompt.md").write_text("List the items: {text}\n")
    api.reply({"items": [{"name": "+pen", "count": 2}, {"name": "ink", "count": None}]})
    flags = ["--schema", "items: [{name, count: int?}]", "--explode", "items", "-m", "sonnet", "--effort", "low"]
    for _ in range(2):
        done = command("map", "notes", "--prompt-file", "notes/prompt.md", "--out", "notes/out.xlsx", *flags)
        assert done.exit_code == 0, done.stderr
        assert "wrote 2 rows to notes/out.xlsx from 1 input row" in done.stderr
    assert [(row["file"], row["name"]) for row in lobes.read_table("notes/out.xlsx")] == [
        ("a.txt", "+pen"),
        ("a.txt", "ink"),
    ]
    [request] = api.requests
    assert (request.prompt, request["output_config"]["effort"]) == ("List the items: two pens", "low")
    assert request["model"] == lobes.Claude("claude/sonnet").model.id


def test_rows_come_from_a_pipe(api, command):
    echo(api)
    assert command("map", "-", "--prompt", "{text}", "--out", "out.jsonl", input='[{"text": "a"}]').exit_code == 0
    assert json.loads(Path("out.jsonl").read_text())["answer"] == "A"


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        (
            "team: billing | post office, urgent: bool",
            {"team": "post office", "urgent": True},
            {"team": "x", "urgent": True},
        ),
        ("name, born: date?", {"name": "a", "born": None}, {"name": None, "born": None}),
        ("stars: 1|2|3", {"stars": 2}, {"stars": 4}),
        ("tags: list[a|b]", {"tags": ["a"]}, {"tags": ["c"]}),
        ("yes|no", "yes", "maybe"),
        ('{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}', {"n": 1}, {"n": "x"}),
    ],
)
def test_a_schema_in_a_few_words(schema, right, wrong):
    from jsonschema import Draft202012Validator

    from lobes.cli.common import read_schema

    validator = Draft202012Validator(read_schema(schema))
    assert validator.is_valid(right) and not validator.is_valid(wrong)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("urgent: boolen", "'boolen' is not a type"),
        ("a: [str", "brackets"),
        ("a, a", "own"),
        ("triage.json", "cannot read"),
    ],
)
def test_a_mistyped_schema_costs_nothing(api, command, schema, message):
    done = command(*MAP, "--schema", schema)
    assert (done.exit_code, api.count) == (2, 0) and message in done.stderr


def test_the_schema_and_the_briefs_are_not_rows_of_the_folder_that_holds_them(api, command):
    api.reply({"ok": True}, times=None)
    Path("briefs").mkdir()
    for name in ("style.md", "briefs/terms.md"):
        Path(name).write_text("Be brief.")
    Path("form.json").write_text('{"type": "object", "properties": {"ok": {"type": "boolean"}}}')
    options = ["--schema", "form.json", "--brief", "style.md", "--brief", "briefs", "--out", "out.csv"]
    assert command("map", ".", "--prompt", "Check it", *options).exit_code == 0
    assert [row["file"] for row in lobes.read_table("out.csv")] == ["in.csv"]
