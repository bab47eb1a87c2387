import json

import pytest
from click.testing import CliRunner
from support.panels import respond

from lobes import ConfigError, Panel, Quorum, read_table
from lobes.cli.main import main
from lobes.testing import Cited

PANEL = """
auto = ["reject"]

[strategy]
kind = "quorum"
n = 2

[[reviewers]]
id = "risk"
system = "You review risk."

[[reviewers]]
id = "finance"
model = "claude/haiku"
avatar = "F"
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deals.toml").write_text(PANEL)
    return lambda *args: CliRunner().invoke(main, ["panel", *map(str, args)], catch_exceptions=False)


def test_reviewers_get_the_file_that_a_row_names(claude, run, tmp_path):
    claude.reply(respond("reject"), times=4)
    (tmp_path / "scans").mkdir()
    for name in "ab":
        (tmp_path / f"scans/{name}.txt").write_text(f"Contract {name}")
    (tmp_path / "past.csv").write_text("id,File,Outcome\np1,a.txt,reject\n")
    (tmp_path / "items.csv").write_text("id,File,attachments\ni1,b.txt,two\n")

    learn = ("learn", "deals.toml", "past.csv", "--truth", "Outcome", "--attach")
    assert "must not see" in run(*learn, "scans/{outcome}.txt").stderr
    assert run(*learn, "scans/{file}").exit_code == 0
    for _ in range(2):
        assert run("process", "deals.toml", "items.csv", "--attach", "scans/{file}").exit_code == 0
    sent = [it["source"]["data"] for request in claude.requests for it in request.blocks if it["type"] == "document"]
    assert sent == ["Contract a", "Contract a", "Contract b", "Contract b"]
    assert "two" in claude.requests[-1].prompt


def test_the_queue_shows_citations_and_neither_it_nor_a_sheet_holds_the_document(claude, run, tmp_path):
    claude.reply([Cited("It is short.", quote="Sixty days."), respond("approve")], times=2)
    (tmp_path / "a.txt").write_text("Sixty days. Boilerplate.")
    (tmp_path / "items.csv").write_text("id,file\n=i1,a.txt\n")
    assert run("process", "deals.toml", "items.csv", "--cite").exit_code == 2
    assert run("process", "deals.toml", "items.csv", "--attach", "{file}", "--cite").exit_code == 3
    shown = run("queue", "deals.toml").stdout
    assert ("[1] a.txt: “Sixty days.”" in shown, "Boilerplate" in shown) == (True, False)
    assert "leading '" in run("export", "deals.toml", "--out", "all.csv").stderr
    run("export", "deals.toml", "--out", "all.xlsx")
    (row,) = read_table("all.xlsx")
    assert ("[attachment 1: a.txt]" in row["item"], row["votes"].count("approve (90%)")) == (True, 2)
    assert "Boilerplate" in run("export", "deals.toml").stdout


@pytest.mark.parametrize(("cell", "cause"), [("../deals.toml", "is outside scans"), ("", "empty"), ("b.txt", "b.txt")])
def test_a_row_without_its_file_is_found_before_any_request(claude, run, tmp_path, cell, cause):
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans/a.txt").write_text("Contract a")
    (tmp_path / "items.csv").write_text(f"id,file\ni1,a.txt\ni2,{cell}\n")
    done = run("process", "deals.toml", "items.csv", "--attach", "scans/{file}")
    assert (done.exit_code, claude.count) == (2, 0)
    assert "line 3" in done.stderr
    assert cause in done.stderr


def test_a_file_without_an_id_column_is_told_of_the_flag(run, tmp_path):
    (tmp_path / "items.csv").write_text("Contract,Vendor\nc1,Globex\n")
    assert "Give --id the column" in run("process", "deals.toml", "items.csv").stderr


def test_process_queue_resolve_and_trust(claude, run, tmp_path):
    claude.reply(lambda request: respond("approve" if "Globex" in request.prompt else "reject"), times=4)
    (tmp_path / "items.csv").write_bytes("ID;Category;Title\r\ni1;deal;Globex\r\ni2 ;;Café\r\n".encode("utf-8-sig"))

    done = run("process", "deals.toml", "items.csv")
    lines = [line.split("\t")[:3] for line in done.stdout.splitlines()]
    assert (done.exit_code, lines) == (3, [["i1", "escalated", "-"], ["i2", "resolved", "reject"]])
    assert "risk: approve (90%) Because." in run("queue", "deals.toml").stdout
    assert [it["id"] for it in json.loads(run("queue", "deals.toml", "--json").stdout)] == ["i1"]

    assert run("resolve", "deals.toml", "i9", "approve").exit_code == 1
    assert run("resolve", "deals.toml", "i1", "maybe").exit_code == 2
    assert run("resolve", "deals.toml", "i1", "approve", "--by", "dana").exit_code == 0
    assert json.loads(run("trust", "deals.toml", "--json").stdout)["risk"]["categories"]["deal"]["agreed"] == 1
    assert "risk deal 1 1 0.67" in " ".join(run("trust", "deals.toml").stdout.split())

    again = run("process", "deals.toml", "items.csv", "--json")
    assert (again.exit_code, [json.loads(it)["position"] for it in again.stdout.splitlines()]) == (
        0,
        ["approve", "reject"],
    )
    assert len(claude.requests) == 4


@pytest.mark.parametrize(
    ("rows", "cause"), [("i1,A\n,B\n", "line 3: the item's id is empty"), ("i1,A\ni1,B\n", "line 3: the id 'i1'")]
)
def test_a_bad_row_stops_the_run_before_any_request(claude, run, tmp_path, rows, cause):
    (tmp_path / "items.csv").write_text("id,title\n" + rows)
    done = run("process", "deals.toml", "items.csv")
    assert (done.exit_code, claude.requests) == (2, [])
    assert cause in done.stderr


def test_a_panel_loads_from_its_file(run):
    panel = Panel.load("deals.toml", store=":memory:")
    assert (panel.name, panel.strategy, panel.auto) == ("deals", Quorum(2), ("reject",))
    assert [(it.id, it.avatar) for it in panel.reviewers] == [("risk", None), ("finance", "F")]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("n = 2", "n = ", "line 6"),
        ("n = 2", "", "needs n"),
        ("n = 2", 'n = "2"', "n must be a number"),
        ('"quorum"', '"majority"', "kind must be"),
        ('avatar = "F"', 'base_url = "http://127.0.0.1:1"', "reviewer 2: 'base_url' is not a setting"),
        ('auto = ["reject"]', 'store = "elsewhere.db"', "'store' is not a setting"),
        ('["reject"]', '["deny"]', "not among the positions"),
        ('id = "risk"', "", "reviewer 1: it has no id"),
    ],
)
def test_a_fault_in_the_file_is_named(tmp_path, old, new, cause):
    (tmp_path / "deals.toml").write_text(PANEL.replace(old, new))
    with pytest.raises(ConfigError, match=f"deals.toml: .*{cause}"):
        Panel.load(tmp_path / "deals.toml", store=":memory:")


def test_backtest_counts_and_draws(run, tmp_path):
    rows = ["1,a,Yes", "1,b,yes ", "2,a,yes", "2,b,no", "3,a,no", "3,b,no", "4,a,no", "4,b,", "5,a,no"]
    (tmp_path / "votes.csv").write_text("\n".join(["Item,Voter,Position", *rows]))
    (tmp_path / "truth.csv").write_text("item,position\n1,yes\n2,no\n3,YES\n4,no\n")
    done = run("backtest", "votes.csv", "truth.csv", "--json")
    expected = {"strategy": "Unanimous()", "items": 4, "automatic": 2, "wrong": 1, "workload": 0.5, "error": 0.5}
    assert json.loads(done.stdout)[-1] == expected | {"spend": 8}
    assert "1 items have no answer" in done.stderr
    assert "sent to a person" in run("backtest", "votes.csv", "truth.csv").stdout

    (tmp_path / "truth.csv").write_text("item,position\n1,true\n")
    assert "no position in common" in run("backtest", "votes.csv", "truth.csv").stderr


def test_backtest_reads_decimal_commas_and_points_at_a_misspelt_position(run, tmp_path):
    (tmp_path / "votes.csv").write_text("item;voter;position;confidence\n1;a;yes;0,9\n1;b;no;10%\n2;a;no;1\n")
    (tmp_path / "truth.csv").write_text("item,position\n1,Yes.\n2,noo\n")
    done = run("backtest", "votes.csv", "truth.csv", "--json")
    assert {it["strategy"]: it["automatic"] for it in json.loads(done.stdout)}["WeightedVote(threshold=0.85)"] == 2
    assert "truth.csv: 'noo' has no vote" in done.stderr and "Yes." not in done.stderr

    (tmp_path / "truth.csv").write_text("item,position\n1,yes\n2,n\x1bo\n")
    assert "truth.csv, line 3: the position holds U+001B" in run("backtest", "votes.csv", "truth.csv").stderr


def test_a_first_day_from_past_rulings_to_erasure(claude, run, tmp_path):
    claude.reply(lambda request: respond("approve" if "Globex" in request.prompt else "reject"), times=None)
    rows = ["Ticket,Title,Remark,Outcome", "t1,Globex,hindsight,Approve", "t2,=Acme,,reject", "t3,Open,,"]
    (tmp_path / "past.csv").write_text("\n".join(rows))
    learn = ("learn", "deals.toml", "past.csv", "--truth", "outcome", "--id", "ticket", "--columns", "title")
    assert json.loads(run(*learn, "--dry-run", "--json").stdout)["reviews"] == 4
    assert (run(*learn, "--columns", "Outcome").exit_code, claude.requests) == (2, [])
    done = run(*learn)
    assert ("to a person" in done.stdout, "1 rows have no ruling" in done.stderr) == (True, True)
    shown = {request.prompt.split("\n")[1] for request in claude.requests}
    assert shown == {'{"id": "t1", "Title": "Globex"}', '{"id": "t2", "Title": "=Acme"}'}

    (tmp_path / "deals.toml").write_text(PANEL.replace("review risk", "weigh risk"))
    assert json.loads(run("learn", "deals.toml", "--dry-run", "--json").stdout)["reviews"] == 2
    assert (json.loads(run("learn", "deals.toml", "--json").stdout)["known"], len(claude.requests)) == (2, 6)
    assert json.loads(run("backtest", "deals.toml", "--json").stdout)[0]["items"] == 2
    assert "max_error = 0.01 cannot be met" in run("backtest", "deals.toml", "--max-error", "0.01").stdout

    assert [it["id"] for it in json.loads(run("list", "deals.toml", "--search", "globex", "--json").stdout)] == ["t1"]
    assert "--before" in run("list", "deals.toml", "--limit", 1).stderr
    assert [run("export", "deals.toml", "--out", "all.csv").exit_code for _ in range(2)] == [0, 2]
    assert "finance: reject (90%)" in (tmp_path / "all.csv").read_text()
    assert (run("erase", "deals.toml").exit_code, run("erase", "deals.toml", "t1").exit_code) == (2, 0)
    assert [json.loads(it)["id"] for it in run("export", "deals.toml").stdout.splitlines()] == ["t2"]


def test_process_stops_at_its_budget_and_goes_on(claude, run, tmp_path):
    claude.reply(respond("reject"), times=2)
    (tmp_path / "items.csv").write_text("id,title\ni1,Globex\n")
    stopped = run("process", "deals.toml", "items.csv", "--budget", "0.0001")
    assert (stopped.exit_code, "Stopped after 0 of 1" in stopped.stderr, claude.requests) == (1, True, [])
    assert "2 reviews to ask for" in run("process", "deals.toml", "items.csv", "--dry-run").stdout
    assert run("process", "deals.toml", "items.csv", "--ask", "as_needed").exit_code == 0
    assert "0 reviews to ask for" in run("process", "deals.toml", "items.csv", "--dry-run").stdout


def test_learn_says_where_it_stopped_and_who_gave_no_vote(claude, run, tmp_path):
    (tmp_path / "past.csv").write_text("id,Outcome\np1,reject\n")
    learn = ("learn", "deals.toml", "past.csv", "--truth", "Outcome")
    assert "Stopped after 0 of 1 items. The votes that came are kept" in run(*learn, "--budget", "0.0001").stderr
    claude.reply(respond("reject"), when="review risk")
    claude.reply("I think", stop_reason="max_tokens")
    assert "finance did not vote on 1 items" in run(*learn).stderr


@pytest.mark.parametrize("other", [PANEL, PANEL.replace("risk", "tone")])
def test_two_files_of_one_name_do_not_share_a_record_and_one_that_moves_keeps_its_own(run, tmp_path, other):
    for folder, text in [("refunds", PANEL), ("posts", other)]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "panel.toml").write_text(text)
    assert run("queue", "refunds/panel.toml").exit_code == 0
    refused = run("erase", "posts/panel.toml", "--everything")
    assert (refused.exit_code, 'name = "..."' in refused.stderr) == (2, True)
    (tmp_path / "refunds").rename(tmp_path / "moved")
    assert run("queue", "moved/panel.toml").exit_code == 0
    (tmp_path / "posts/panel.toml").write_text('name = "posts"\n' + other)
    assert run("queue", "posts/panel.toml").exit_code == 0


def test_process_goes_on_past_an_item_that_always_fails_and_that_one_is_listed(api, run, tmp_path):
    api.reply(respond("reject"), times=None)
    api.fail(500, when="poison", times=None, retry_after=0)
    (tmp_path / "items.csv").write_text("id,text\ni1,poison\ni2,fine\ni3,fine\n")
    done = run("process", "deals.toml", "items.csv", "--concurrency", 1)
    assert (done.exit_code, [line[:2] for line in done.stdout.splitlines()]) == (1, ["i2", "i3"])
    assert "i1 is left undecided" in done.stderr and "panel undecided" in run("queue", "deals.toml").stderr
    assert [it["id"] for it in json.loads(run("undecided", "deals.toml", "--json").stdout)] == ["i1"]
    assert "i1" in run("undecided", "deals.toml").stdout


def test_a_backtest_goes_by_what_the_votes_cost(api, run, tmp_path):
    api.reply(respond("reject"), times=None)
    (tmp_path / "past.csv").write_text(
        "id,text,Outcome\n" + "".join(f"p{at},{'long ' * 3000},reject\n" for at in range(4))
    )
    run("learn", "deals.toml", "past.csv", "--truth", "Outcome")
    trials = json.loads(run("backtest", "deals.toml", "--json").stdout)
    assert trials[0]["spend"] == pytest.approx(float(api.bill))


def test_one_export_can_be_learnt_and_processed_and_a_ruling_that_is_not_taken_is_named(claude, run, tmp_path):
    claude.reply(respond("approve"), times=4)
    (tmp_path / "all.csv").write_text("id,Title,Outcome\ni1,Open,\np1,Closed,reject\n")
    run("learn", "deals.toml", "all.csv", "--truth", "Outcome")
    refused = run("process", "deals.toml", "all.csv")
    assert ("other content in 'Outcome'" in refused.stderr, claude.count) == (True, 2)
    assert run("process", "deals.toml", "all.csv", "--columns", "Title").exit_code == 3
    (tmp_path / "all.csv").write_text("id,Title,Outcome\ni1,Open,reject\np1,Closed,approve\n")
    assert "1 rulings were not taken in, such as that on 'i1'" in (
        run("learn", "deals.toml", "all.csv", "--truth", "Outcome").stderr
    )


@pytest.mark.parametrize(
    ("column", "cells", "exit_code", "is_named"),
    [
        ("Outcome.1", ("APPROVE", "reject"), 2, True),
        ("outcome code", ("1", "0"), 2, True),
        ("why", ("{} was approved", "{} was rejected"), 0, True),
        ("Outcome wanted", ("approve {}", "approve {}"), 0, False),
        ("Title", ("a{}", "b{}"), 0, False),
    ],
)
def test_a_column_that_gives_the_rulings_away_is_named(claude, run, tmp_path, column, cells, exit_code, is_named):
    rows = (f"p{at},{cells[at % 2].format(at)},{('approve', 'reject')[at % 2]}\n" for at in range(12))
    (tmp_path / "past.csv").write_text(f"id,{column},Outcome\n" + "".join(rows))
    learn = ("learn", "deals.toml", "past.csv", "--truth", "Outcome", "--dry-run")
    done, chosen = run(*learn), run(*learn, "--columns", column)
    assert (done.exit_code, f"{column!r} gives away" in done.stderr) == (exit_code, is_named)
    assert (chosen.exit_code, chosen.stderr) == (0, "")


def test_learn_takes_a_data_frames_numbers_and_checks_no_row_that_it_leaves_out(claude, run, tmp_path):
    claude.reply(respond("1"), times=2)
    (tmp_path / "flags.toml").write_text('positions = ["0", "1"]\n[[reviewers]]\nid = "risk"')
    nan = float("nan")
    rows = [(7.0, 3, "draft", nan), (7.0, 3, "final", 1.0), (nan, 3, "new", None), (8.0, nan, "final", 0.0)]
    lines = (json.dumps(dict(zip(("id", "category", "text", "flag"), row, strict=True))) for row in rows)
    (tmp_path / "past.jsonl").write_text("\n".join(lines))
    assert "2 rows have no ruling" in run("learn", "flags.toml", "past.jsonl", "--truth", "flag").stderr
    learnt = json.loads(run("list", "flags.toml", "--json").stdout)
    assert {(it["id"], it["category"], it["position"]) for it in learnt} == {("7", "3", "1"), ("8", "", "0")}


@pytest.mark.parametrize("source", ["scans", "scans/*.txt"])
def test_reviewers_read_the_files_of_a_folder(claude, run, tmp_path, source):
    claude.reply(respond("reject"), times=2)
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans/a.txt").write_text("Contract a")
    assert run("process", "deals.toml", source, "--id", "file", "--cite").exit_code == 0
    sent = [it["source"]["data"] for request in claude.requests for it in request.blocks if it["type"] == "document"]
    assert sent == ["Contract a"] * 2


def test_no_column_is_suspected_where_each_item_has_its_own_answer(run, tmp_path):
    rows = (f'p{at},Question {at},"right {at},wrong {at}",right {at}\n' for at in range(12))
    (tmp_path / "past.csv").write_text("id,Title,positions,Outcome\n" + "".join(rows))
    done = run("learn", "deals.toml", "past.csv", "--truth", "Outcome", "--dry-run")
    assert (done.exit_code, done.stderr) == (0, "")
