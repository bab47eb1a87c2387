import csv
import json
import os
import pty
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.bulk import echo

from lobes.cli.main import main
from lobes.testing import Reply

MAP = ["map", "in.csv", "--prompt", "{text}", "--out", "out.csv"]
COMMAND = [sys.executable, "-m", "lobes"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("id,Text\n007,a\n008,b\n")


def lobes(*args):
    return CliRunner().invoke(main, args, catch_exceptions=False)


def written():
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_the_output_has_the_inputs_columns_the_answers_fields_and_an_error(api):
    Path("in.csv").write_text("id;Text;error\n007;{id} and {{x}};kept\n008;;\n009;=bad;\n")
    fields = {"text": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string"}}}
    Path("s.json").write_text(json.dumps({"type": "object", "properties": fields, "required": list(fields)}))
    api.reply({"text": "=1+1", "tags": ["x"]}, times=None)
    api.fail(400, "Nope", when="bad")
    command = [*MAP, "--prompt", "{{Say}} {text}", "--schema", "s.json"]
    done = lobes(*command)
    assert written() == [
        ["id", "Text", "error", "answer_text", "tags", "lobes_error"],
        ["007", "{id} and {{x}}", "kept", "'=1+1", '["x"]', ""],
        ["008", "", "", "", "", "not asked: its 'Text' is empty"],
        ["009", "'=bad", "", "", "", "400 invalid_request_error: Nope"],
    ]
    assert (done.exit_code, done.stdout) == (1, "")
    assert "in.csv, line 4: 400" in done.stderr
    lobes(*command)
    assert [request.prompt for request in api.requests] == ["{Say} {id} and {{x}}", "{Say} =bad", "{Say} =bad"]


def test_json_lines_keep_their_values_through_a_batch_that_is_not_waited_for(api):
    echo(api)
    api.batching.delay = 1000
    Path("in.jsonl").write_text('{"n":1.10,"text":"a"}\n')
    command = ["map", "in.jsonl", "--prompt", "{text}", "--out", "out.jsonl", "--batch", "--no-wait", "--json"]
    waiting = lobes(*command)
    assert (json.loads(waiting.stdout)["waiting"], waiting.exit_code) == (1, 3)
    assert not Path("out.jsonl").exists()
    api.advance(1000)
    done = lobes(*command)
    assert (json.loads(done.stdout)["failed"], done.exit_code) == (0, 0)
    assert Path("out.jsonl").read_text() == '{"n":1.10,"text":"a","answer":"A","error":null}\n'


def test_each_row_gets_its_own_attachment(api):
    api.reply(lambda request: request["messages"][0]["content"][0]["source"]["data"], times=None)
    Path("a.txt").write_text("first")
    assert lobes(*MAP, "--prompt", "Read it", "--attach", "{text}.txt").exit_code == 1
    assert [row[2:] for row in written()[1:]] == [["first", ""], ["", "cannot read b.txt: No such file or directory"]]


@pytest.mark.parametrize("cell", ["../in.csv", "a\0b.txt", "x" * 5000, "."], ids=["above", "nul", "long", "folder"])
def test_a_cell_that_names_no_file_in_the_folder_is_its_rows_error(api, cell):
    Path("scans").mkdir()
    Path("scans/a.txt").write_text("a")
    Path("in.csv").write_text(f"text\n{cell}\na.txt\n")
    api.reply("ok")
    assert lobes(*MAP, "--attach", "scans/{text}").exit_code == 1
    assert [(answer, bool(error)) for _, answer, error in written()[1:]] == [("", True), ("ok", False)]


def test_only_the_jobs_own_output_is_replaced(api):
    echo(api)
    assert "is the input" in lobes(*MAP, "--out", "./in.csv").stderr
    assert [lobes(*MAP).exit_code, lobes(*MAP).exit_code] == [0, 0]
    Path("out.csv").write_text("my edits")
    assert (lobes(*MAP).exit_code, Path("out.csv").read_text()) == (2, "my edits")
    assert lobes(*MAP, "--force").exit_code == 0
    assert (written()[1], api.count) == (["007", "a", "A", ""], 2)
    assert lobes(*MAP, "--erase").exit_code == lobes(*MAP, "--force").exit_code == 0
    assert api.count == 4


@pytest.mark.parametrize(
    ("content", "prompt", "message"),
    [
        ("id,text\n1,a\n2,b,c\n", "{text}", "line 3"),
        ("id,text\n1,a\n", "{body}", "no column 'body'"),
        ("id,text\n1,a\n", "Classify", "names no column"),
        ("id,text\n1,a\n", 'Like {"a": 1}: {text}', "write it twice"),
    ],
)
def test_a_fault_in_the_file_or_the_prompt_costs_nothing(api, content, prompt, message):
    Path("in.csv").write_text(content)
    done = lobes(*MAP, "--prompt", prompt)
    assert (done.exit_code, api.count) == (2, 0)
    assert message in done.stderr


def test_a_dry_run_estimates_what_is_left(api):
    echo(api)
    assert "2 rows: 2 to ask" in lobes(*MAP, "--dry-run").stdout
    assert not api.count and not Path("out.csv").exists()
    lobes(*MAP)
    assert json.loads(lobes(*MAP, "--dry-run", "--json").stdout)["requests"] == 0


def test_what_the_budget_bought_is_written(api):
    api.reply("ok", usage={"output_tokens": 16_000}, times=None)
    done = lobes(*MAP, "--budget", "0.3")
    assert done.exit_code == 1
    assert [row[2:] for row in written()[1:]] == [["ok", ""], ["", "not asked: over the budget"]]


def test_a_terminal_gets_a_bar_with_rate_time_left_and_dollars(api):
    echo(api)
    screen, terminal = pty.openpty()
    subprocess.run([*COMMAND, *MAP], stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(screen, 65_536).decode()
    os.close(screen), os.close(terminal)
    assert all(part in shown for part in ("2/2", "rows/s", "0:00:00", "$0.000"))


def fill(count):
    Path("in.csv").write_text("text\n" + "".join(f"row {number}\n" for number in range(count)))
    return [[f"row {number}", f"ROW {number}", ""] for number in range(count)]


def killed(command, when):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None and not when():
            time.sleep(0.001)
        child.kill()


def test_sigkill_loses_only_the_rows_in_flight(api, store):
    expected, kills, concurrency = fill(300), sorted(random.Random(6).sample(range(1, 300), 3)), 4
    api.reply(lambda request: Reply(request.prompt.upper(), delay=0.005), times=None)
    command = [*COMMAND, *MAP, "--store", store, "--concurrency", str(concurrency)]
    for count in kills:
        killed(command, lambda count=count: api.count >= count)
    subprocess.run(command, check=True)
    assert written()[1:] == expected
    assert 300 <= api.count <= 300 + len(kills) * concurrency
    assert not list(Path().glob(".*.part"))


def test_requests_lost_to_sigkill_count_against_the_budget(api, store):
    fill(4)
    api.reply("ok", usage={"output_tokens": 900})  # Each lost request counts as having been this long.
    api.fail("stall", times=3)
    command = [*MAP, "--store", store, "--max-tokens", "1000", "--budget"]  # A request can cost just over a cent.
    killed([*COMMAND, *command, "0.047"], lambda: api.count == 4)
    api.reply("ok", times=None)
    assert "over the budget" in lobes(*command, "0.047").stderr
    assert api.count == 4
    assert lobes(*command, "1").exit_code == 0
    cost = json.loads(lobes("costs", "--store", store, "--json").stdout)["total"]["cost"]
    assert (cost["total"], Decimal(cost["known"])) == (None, api.bill)


KILLED_WHILE_CREATING = """
import os, sys
from lobes.bulk.api import BatchApi
from lobes.cli.main import main

async def create(*args, create=BatchApi.create):
    if sys.argv[1] == "after":
        await create(*args)
    os.kill(os.getpid(), 9)

BatchApi.create = create
main(sys.argv[2:])
"""


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.slow
def test_sigkill_between_a_submissions_intent_and_its_id(api, store, moment):
    expected, command = fill(5), [*MAP, "--store", store, "--batch"]
    echo(api)
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_CREATING, moment, *command]).returncode == -9
    if moment == "before":
        stopped = lobes(*command)
        assert (stopped.exit_code, "not sent again" in stopped.stderr, api.batches) == (1, True, [])
        assert lobes(*command, "--cancel").exit_code == 0
    assert lobes(*command).exit_code == 0
    assert (written()[1:], len(api.batches), api.count) == (expected, 1, 5)


def test_ctrl_c_lets_requests_in_flight_land_and_a_second_one_does_not_wait(api):
    fill(50)
    api.reply("ok", times=10)
    api.reply("ok", delay=1)
    api.fail("stall", times=None)
    with subprocess.Popen([*COMMAND, *MAP, "--concurrency", "2"], stderr=subprocess.PIPE) as child:
        while api.count < 12:
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        assert b"Waiting up to 10 s" in child.stderr.readline()
        while "39 to ask" not in lobes(*MAP, "--dry-run").stdout:
            assert child.poll() is None
        child.send_signal(signal.SIGINT)
        assert child.stderr.read().startswith(b"stopped: the job has 11 answers stored, and 50 rows in its input")
        assert (child.wait(), api.count) == (130, 12)
    assert not Path("out.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_sigkill_pays_for_no_batch_twice(api, store, seed):
    expected, chance = fill(1500), random.Random(seed)
    echo(api)
    api.batching.delay = 0.2
    command = [*COMMAND, *MAP, "--store", store, "--batch"]
    for moment, longest in ((lambda: api.batches, 0.01), (lambda: api.count == 1500, 2.5)):
        pause = chance.uniform(0, longest)
        killed(command, lambda moment=moment, pause=pause: moment() and not time.sleep(pause))
    subprocess.run(command, check=True)
    assert written()[1:] == expected
    assert Counter(request.prompt for request in api.requests) == Counter(row[0] for row in expected)
