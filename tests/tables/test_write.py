import csv
import datetime
import hashlib

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lobes import ConfigError, read_table
from lobes.tables import Table, write_table


def written(path, *cells):
    with write_table(path, ["=name"]) as writer:
        for cell in cells:
            writer.write({"=name": cell})
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row[0] for row in csv.reader(file)]


def test_no_cell_runs_as_a_formula(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\uff1d1", "+1+cmd|x!A1", "-A1"]
    assert written(tmp_path / "out.csv", *formulas) == ["'" + text for text in ["=name", *formulas]]


def test_numbers_and_plain_text_are_untouched(tmp_path):
    cells = [
        "-5",
        "+1.5e3",
        "-12,5",
        "-",
        "+44 (0)1632 960001",
        "+1-202-555-0100 ext. 7",
        "-$5.00",
        "007",
        "a=b",
        "é\r\n",
    ]
    assert written(tmp_path / "out.csv", *cells, -1.5, None, {"a": [True]})[1:] == [*cells, "-1.5", "", '{"a":[true]}']


def test_json_lines_come_back_as_they_were(tmp_path):
    line = '{"price":1.10,"big":12345678901234567890123,"deep":{"x":[0.10000000000000000001]},"text":"=é"}\n'
    (tmp_path / "in.jsonl").write_text(line, encoding="utf-8")
    table = Table(tmp_path / "in.jsonl")
    with write_table(tmp_path / "out.jsonl", table.columns) as writer:
        writer.write(next(iter(table)).cells)
    assert (tmp_path / "out.jsonl").read_text(encoding="utf-8") == line


def test_a_failure_leaves_the_old_file_and_no_draft(tmp_path):
    (folder := tmp_path / "out").mkdir()
    (folder / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_table(folder / "out.csv", ["a"]) as writer:
        writer.write({"a": 1})
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("out.csv", "old")]


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "out.csv").touch(0o600)
    written(tmp_path / "out.csv", "a")
    assert (tmp_path / "out.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("name", "message"), [("out.xls", "must end in"), ("nowhere/out.csv", "does not exist")])
def test_an_unwritable_name_is_refused(tmp_path, name, message):
    with pytest.raises(ConfigError, match=message):
        written(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "notices"),
    [
        ("out.csv", ["2 cells that a spreadsheet could run got a leading '", "1 broken character became"]),
        ("out.jsonl", ["1 broken character became"]),
        ("out.xlsx", ["1 cell too long for a workbook", "1 broken character became"]),
    ],
)
def test_each_change_is_counted(tmp_path, name, notices):
    with write_table(tmp_path / name, ["a"]) as writer:
        for cell in ("=1", "@A1", "+44 1632 960001", "half \ud83d", "x" * 40_000):
            writer.write({"a": cell})
    assert [notice[: len(start)] for notice, start in zip(writer.notices, notices, strict=True)] == notices


def test_in_a_workbook_text_is_text_and_numbers_are_numbers(tmp_path):
    row = {"=a": "=1+1", "b": "007", "c": -1.5, "d": True, "e": None, "f": ["<x>"], "g": 10**17 + 1, "h": 10**400}
    with write_table(tmp_path / "out.xlsx", list(row)) as writer:
        writer.write(row)
        digest = writer.digest()
    header, cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    assert [cell.value for cell in header] == list(row)
    assert [cell.value for cell in cells] == ["=1+1", "007", -1.5, True, None, '["<x>"]', str(10**17 + 1), str(10**400)]
    assert "f" not in {cell.data_type for cell in (*header, *cells)}
    assert digest == hashlib.sha256((tmp_path / "out.xlsx").read_bytes()).digest()


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_the_values_of_a_data_frame_are_written_plainly(tmp_path, name):
    with write_table(tmp_path / name, ["a", "b", "c"]) as writer:
        writer.write({"a": datetime.date(2027, 5, 4), "b": float("nan"), "c": float("inf")})
    assert read_table(tmp_path / name) == [{"a": "2027-05-04", "b": "", "c": "Infinity"}]


def test_a_number_from_a_workbook_goes_back_as_a_number(tmp_path):
    for source, target in ((None, "a.xlsx"), ("a.xlsx", "b.xlsx")):
        with write_table(tmp_path / target, ["due", "code"]) as writer:
            writer.write(read_table(tmp_path / source)[0] if source else {"due": 1.5, "code": "15"})
    assert list(openpyxl.load_workbook(tmp_path / "b.xlsx").active.values)[1] == (1.5, "15")


@given(st.lists(st.sampled_from(["_x0041_", "_x005F", "_", "\0", "\x1b", "\r", "\n", " ", "<&", "\uffff", "é😀"])))
def test_a_workbook_keeps_every_character(tmp_path, pieces):
    with write_table(tmp_path / "out.xlsx", ["id", "a"]) as writer:
        writer.write(row := {"id": "1", "a": "".join(pieces)})
    assert read_table(tmp_path / "out.xlsx") == [row]


def test_a_text_too_long_for_a_cell_goes_on_in_further_columns(tmp_path):
    with write_table(tmp_path / "out.xlsx", ["a", "b"]) as writer:
        writer.write({"a": (long := "😀" * 17_000), "b": "x" * 32_767})
    [row] = read_table(tmp_path / "out.xlsx")
    assert list(row) == ["a", "b", "a (part 2)"]
    assert row["a"] + row["a (part 2)"] == long
