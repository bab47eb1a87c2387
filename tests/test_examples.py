"""The programs in examples/, run as a user runs them."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import docx
import pytest

from lobes.testing import Cited

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(claude, tmp_path):
    def run(name, *arguments, stdin="", status=0):
        command = [sys.executable, str(EXAMPLES / name), *arguments]
        done = subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    return run


def test_invoices_become_a_spreadsheet_and_are_read_once(claude, run, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.PDF").write_bytes(b"%PDF-1.4\n1 0 obj <</Type /Page>> endobj")
    (tmp_path / "in/b.pdf").write_text("not a PDF")
    invoice = {"supplier": "=Acme", "number": "007", "issued": "2026-12-01", "currency": "EUR", "net": "10.10"}
    claude.reply(invoice | {"tax": "2.00", "total": "99"})
    claude.reply(invoice | {"tax": "2.00", "total": "12.10"})
    for _ in range(2):
        run("invoices.py", "in", "out.csv")
        with open(tmp_path / "out.csv", encoding="utf-8-sig") as file:
            good, bad = csv.DictReader(file)
        assert (good["supplier"], good["number"], good["total"], good["error"]) == ("'=Acme", "007", "12.10", "")
        assert bad["file"] == "b.pdf" and "not a PNG" in bad["error"]
    assert len(claude.requests) == 2


def test_a_large_refund_waits_and_memory_outlives_the_ticket(claude, run):
    claude.call("remember", fact="Prefers e-mail.")
    claude.call("refund", order_id="7", cents=8000)
    parked = run("support.py", "c9", "t1", "Refund order 7, and write to me by e-mail.")
    assert "Waiting for approval: refund" in parked.stdout and "refunded" not in parked.stderr
    claude.reply("Your $80 is on its way.")
    approved = run("support.py", "c9", "t1", "--approve")
    assert (approved.stdout, approved.stderr) == ("Your $80 is on its way.\n", "(refunded 8000 cents)\n")
    claude.reply("Hello again.")
    run("support.py", "c9", "t2", "Hello")
    assert "Prefers e-mail." in str(claude.requests[-1]["messages"])


def test_a_team_refunds_once_approved_and_stores_no_card_number(claude, run, tmp_path):
    claude.call("analyst", prompt="Check order 7")
    claude.call("charges", order_id="7")
    claude.reply({"order_id": "7", "overcharged_cents": 8000})
    claude.call("cashier", prompt="Refund 8000 cents on order 7")
    claude.call("refund", order_id="7", cents=8000)
    parked = run("team.py", "t1", "Order 7 went twice to 4242 4242 4242 4242")
    assert parked.stdout.startswith("Waiting for approval: cashier > refund") and not parked.stderr
    claude.reply("Refunded.")
    claude.reply("Your $80 is on its way.")
    assert run("team.py", "t1", "--approve").stdout == "Your $80 is on its way.\n"
    kept = b"".join(path.read_bytes() for path in tmp_path.glob("team.db*") if path.is_file())
    assert b"[card]" in kept and b"4242 4242" not in kept and "4242 4242" not in str(claude.requests)
    assert '"tool": "refund"' in (tmp_path / "audit.jsonl").read_text()


def test_a_code_review_reads_the_repository_and_blocks(claude, run, tmp_path):
    (tmp_path / "shop").mkdir()
    (prices := tmp_path / "shop/prices.py").write_text("total = price + discount\n")
    claude.call("Read", file_path=str(prices))
    claude.reply([{"file": "prices.py", "line": 1, "severity": "blocker", "problem": "adds the discount"}])
    done = run("code_review.py", "shop", stdin="+total = price + discount\n", status=1)
    assert done.stdout == "prices.py:1: blocker: adds the discount\n"
    assert "price + discount" in str(claude.requests[-1].results)


def test_a_new_discount_panel_asks_a_person_once(claude, run):
    for _ in range(2):
        claude.call("respond", position="approve", explanation="A loyal customer.", confidence=0.9)
    asked = run("discounts.py", "d1", "Globex", "45", stdin="reject\n").stdout
    assert "risk: approve (A loyal customer.)" in asked and asked.endswith("d1: reject\n")
    assert run("discounts.py", "d1", "Globex", "45").stdout == "d1: reject\n"


def test_an_answer_cites_a_folder_of_contracts(claude, run, tmp_path):
    (folder := tmp_path / "contracts").mkdir()
    (folder / "acme.pdf").write_bytes(b"%PDF-1.4")
    (folder / "~$globex.docx").write_bytes(bytes(162))
    word = docx.Document()
    word.add_paragraph("Notice is 60 days.")
    word.save(folder / "globex.docx")
    acme = Cited("Acme needs 30 days", quote="Thirty days.", page=4, title="acme.pdf")
    claude.reply([acme, ", and ", Cited("Globex 60.", quote="Notice is 60 days.")])
    done = run("contracts.py", "contracts", "How much notice?")
    assert done.stdout.splitlines() == [
        "Acme needs 30 days, and Globex 60.",
        '- acme.pdf, page 4: "Thirty days."',
        '- globex.docx: "Notice is 60 days."',
    ]


def test_a_chart_is_made_from_a_csv_and_the_upload_is_deleted(claude, run, tmp_path):
    (tmp_path / "sales.csv").write_text("month,sold\nMay,3\n")
    claude.reply("Sales rose.", files={"sales.png": b"a chart"})
    done = run("chart.py", "sales.csv", "Sales by month", "out")
    assert done.stdout.split("\n")[0] == "Sales rose." and (tmp_path / "out/sales.png").read_bytes() == b"a chart"
    given = claude.requests[0].blocks[0]
    assert given["type"] == "container_upload" and given["file_id"] not in claude.files


@pytest.mark.slow
@pytest.mark.parametrize("checker", [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]], ids=str)
def test_type_checkers_pass_the_examples_and_infer_their_outputs(checker, tmp_path):
    for example in EXAMPLES.glob("*.py"):
        outputs = r"^( +)(\w+) = (?:row\.)?result\.output$"
        revealing = re.sub(outputs, r"\g<0>\n\1reveal_type(\2)", example.read_text(), flags=re.MULTILINE)
        (tmp_path / example.name).write_text(revealing)
    done = subprocess.run([sys.executable, "-m", *checker, "."], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    revealed = [re.sub(r"\w+\.", "", found) for found in re.findall(r' is "(.*)"', done.stdout)]
    assert sorted(revealed) == ["Invoice", "list[Finding]", "str"]
