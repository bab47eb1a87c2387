import csv

import pytest

from lobes import ConfigError
from lobes.tables import Table, write_table


def written(path, *cells):
    with write_table(path, ["=name"]) as writer:
        for cell in cells:
            writer.write({"=name": cell})
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row[0] for row in csv.reader(file)]


def test_no_cell_runs_as_a_formula(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\uff1d1"]
    assert written(tmp_path / "out.csv", *formulas) == ["'" + text for text in ["=name", *formulas]]


def test_numbers_and_plain_text_are_untouched(tmp_path):
    cells = ["-5", "+1.5e3", "-12,5", "-", "007", "a=b", "é\r\n"]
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


@pytest.mark.parametrize(("name", "message"), [("out.xlsx", "must end in"), ("nowhere/out.csv", "does not exist")])
def test_an_unwritable_name_is_refused(tmp_path, name, message):
    with pytest.raises(ConfigError, match=message):
        written(tmp_path / name)
