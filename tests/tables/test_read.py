import csv
import datetime
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lobes import ConfigError
from lobes.tables import Table

CLEAN = 'id,text\n007,"Café, {x}"\n008,"two\nlines"\n'
ROWS = [("007", "Café, {x}"), ("008", "two\nlines")]


def saved(folder, content, name="in.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def read(path, needs=("id", "text"), **options):
    table = Table(path, needs=needs, **options)
    return [tuple(record.text(table.column(name)) for name in needs) for record in table]


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(folder / "in.xlsx")
    return folder / "in.xlsx"


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        'id;text\r\n007;Café, {x}\r\n008;"two\nlines"',
        'id\ttext\r007\tCafé, {x}\r008\t"two\nlines"\r',
        'id, text\n007, "Café, {x}"\n008, "two\nlines"\n',
        '"id", "text"\n"007", "Café, {x}"\n"008", "two\nlines"\n',
        'ID ,Text\xa0,\n\n007,"Café, {x}",\n   \n008,"two\nlines",\n,,\n',
        "Tickets, January\n\n" + CLEAN,
        "Tickets,\n" + CLEAN,
        'sep=;\nid;text\n007;Café, {x}\n008;"two\nlines"\n',
        ',text,id\n0,"Café, {x}",007\n1,"two\nlines",008\n',
    ],
)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, content):
    assert read(saved(tmp_path, content, "IN.CSV")) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_found_or_named(tmp_path, encoding):
    path = saved(tmp_path, CLEAN.encode(encoding))
    assert read(path) == ROWS
    assert "was read as" in Table(path).notices[0]
    assert read(path, encoding=encoding) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", "id,text\n1,a\n2,b, c\n", "line 3: the row has 3 cells, and the header has 2"),
        ("in.csv", "id,text,\n1,b, c\n2,a\n", "line 2: the row has 3 cells, and the header has 2"),
        ("in.csv", "id,text,\n1,a,\n2,b, c,\n", "line 3: the row has 4 cells, and the header has 2"),
        ("in.csv", "id,text\n1,a\nb\n", "line 3: the row has 1 cells"),
        ("in.csv", 'id,text\n1,"a\n2,b\n3,c\n', "line 2: a cell that opens with a quote"),
        ("in.csv", 'id,text\n1,"a\n2,"b"\n', "line 2: a cell that opens with a quote"),
        ("in.tsv", 'id\ttext\n1\t"two\nlines"\n2\t"cut\n', "line 4: a cell that opens with a quote"),
        ("in.csv", "id,text,text\n1,a,b\n", "two columns are named 'text'"),
        ("in.csv", "id,Text,TEXT\n1,a,b\n", "could be the column 'Text' or 'TEXT'"),
        ("in.csv", "id;body\n1;a\n", "no column 'text'; its columns are 'id', 'body'"),
        ("in.csv", "a,b\n1,2\nid,text\n3,4\n", "what stands above it looks like data"),
        ("in.csv", "a,b\nid,image\nid,text\nid,image\n", "what stands above it looks like data"),
        ("in.csv", "n,a,b\n1,id,image\n\n2,id,text\n3,key,film\n", "what stands above it looks like data"),
        ("in.csv", "n,a,b\nx,key,image\n\ny,id,text\nz,id,text\n", "what stands above it looks like data"),
        ("in.csv", "\n\n", "is empty"),
        ("in.jsonl", '{"id":1,"text":"a"}\n[1]\n', "line 2: each line must be one JSON object"),
        ("in.jsonl", '{"id":1,"text":"a"};\n', "line 1: each line must be one JSON object"),
        ("in.xlsx", CLEAN, "not an xlsx, xls or ods workbook"),
        ("in.pdf", CLEAN, "save it as .csv"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(tmp_path, name, content, message):
    with pytest.raises(ConfigError, match=message):
        read(saved(tmp_path, content, name))


def test_a_skipped_title_is_reported_and_lines_keep_their_numbers(tmp_path):
    table = Table(saved(tmp_path, "Tickets\n\n" + CLEAN + "009,x\n"), needs=["text"])
    assert "line 3 is the header" in table.notices[0]
    assert [record.line for record in table] == [4, 5, 7]


def test_commas_in_a_list_with_one_heading_are_text(tmp_path):
    path = saved(tmp_path, 'text\nHello, world; bye\n"a, b"\n')
    assert read(path, ["text"]) == [("Hello, world; bye",), ("a, b",)]


def test_a_column_with_neither_name_nor_value_is_left_out(tmp_path):
    (path := tmp_path / "in.csv").write_text(",,text,,id\n,,a,,1\n,7,b, ,2\n")
    table = Table(path, needs=["text"])
    assert table.columns == ["column 2", "text", "id"]
    assert [list(record.cells.values()) for record in table] == [["", "a", "1"], ["7", "b", "2"]]


def test_a_long_cell_is_read(tmp_path):
    assert read(saved(tmp_path, "id,text\n1," + "x" * 500_000)) == [("1", "x" * 500_000)]


@given(
    rows=st.lists(st.tuples(st.just("7"), st.text(st.sampled_from('a,;\t|"\n\r é\0=')))),
    delimiter=st.sampled_from(",;\t|"),
)
def test_cells_stay_the_text_that_they_were(tmp_path, rows, delimiter):
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *rows])
    assert read(tmp_path / "in.csv") == rows


def test_json_lines_keep_types_spellings_and_late_keys(tmp_path):
    path = saved(tmp_path, '{"id":1.10,"text":{"a":[1e3]}}\n\n{"id":null,"text":"\\ud83d","late":true}\n', "in.jsonl")
    assert read(path) == [("1.10", '{"a":[1e3]}'), ("", "\ufffd")]
    assert Table(path).columns == ["id", "text", "late"]
    assert next(iter(Table(path))).cells == {"id": 1.1, "text": {"a": [1000]}}


def test_a_workbook_gives_what_its_cells_show(tmp_path):
    values = [
        7,
        0.1 + 0.2,
        1e20,
        True,
        datetime.date(2024, 1, 2),
        datetime.datetime(2024, 1, 2, 3, 4),
        "a_x000D_",
        None,
    ]
    path = workbook(tmp_path, data=[["Report"], [], ["ID", "Text"], *(["007", value] for value in values)])
    book = openpyxl.load_workbook(path)
    book["data"]["B4"].number_format = "00000"
    book.save(path)
    shown = ["00007", "0.3", "1" + "0" * 20, "TRUE", "2024-01-02", "2024-01-02 03:04:00", "a\r", ""]
    assert read(path) == [("007", text) for text in shown]


def test_a_workbook_with_two_tables_needs_a_sheet(tmp_path):
    path = workbook(tmp_path, Jan=[["id", "text"], [1, "a"]], Feb=[["id", "text"], [2, "b"]])
    with pytest.raises(ConfigError, match=r"'Jan', 'Feb'.*--sheet"):
        read(path)
    assert read(path, sheet="feb") == [("2", "b")]


def test_the_sheet_with_the_needed_columns_is_read(tmp_path):
    assert read(workbook(tmp_path, notes=[["Read me"]], data=[["id", "text"], [1, "a"]])) == [("1", "a")]


def test_a_formula_gives_its_saved_result_or_an_error(tmp_path):
    path = workbook(tmp_path, data=[["id", "text"], [1, "a"], [2, "=1+1"], [3, "c"]])
    with pytest.raises(ConfigError, match="cell B3: the formula has no saved result"):
        read(path)
    with zipfile.ZipFile(path) as archive:
        empty = b"<v />" if b"<v />" in archive.read("xl/worksheets/sheet2.xml") else b"<v></v>"
    rewrite(path, empty, b"<v>2</v>")
    assert read(path) == [("1", "a"), ("2", "2"), ("3", "c")]


def test_a_wrong_recorded_size_hides_no_rows(tmp_path):
    path = workbook(tmp_path, data=[["id", "text"], [1, "a"], [2, "b"]])
    rewrite(path, b'ref="A1:B3"', b'ref="A1:B2"')
    assert read(path) == [("1", "a"), ("2", "b")]
