import datetime
import gzip
import io
from decimal import Decimal

import polars
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lobes
from lobes.bulk.rows import Row
from lobes.bulk.sheet import Sheet
from lobes.tables import Table, write_table

ROWS = [{"id": "1", "text": "thé"}, {"id": "2", "text": "jam"}]
FILES = {
    "in.csv": "id,text\n1,thé\n2,jam\n",
    "in.jsonl": '{"id":"1","text":"thé"}\n{"id":"2","text":"jam"}\n',
    "lines.json": '{"id":"1","text":"thé"}\n{"id":"2","text":"jam"}\n',
    "in.json": '\ufeff[\n {"id":"1","text":"thé"},\n {"id":"2","text":"jam"}\n]',
    "wrapped.json": '{"next":null,"data":[{"id":"1","text":"thé"},{"id":"2","text":"jam"}]}',
    "nested.json": '{"data":{"items":[{"id":"1","text":"thé"},{"id":"2","text":"jam"}]}}',
    "columns.json": '{"id":{"0":"1","1":"2"},"text":{"0":"thé","1":"jam"}}',
    "lists.json": '{"id":["1","2"],"text":["thé","jam"]}',
    "split.json": '{"columns":["id","text"],"index":[0,1],"data":[["1","thé"],["2","jam"]]}',
    "fenced.csv": "```csv\nid,text\n1,thé\n2,jam\n```\n",
    "fenced.json": '```json\n[{"id":"1","text":"thé"},{"id":"2","text":"jam"}]\n```',
    "in.xlsx": None,
    "in.parquet": None,
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_is_read_plain_packed_and_piped(tmp_path, monkeypatch, name):
    path = tmp_path / name
    if name == "in.parquet":
        polars.DataFrame(ROWS).write_parquet(path)
    elif name == "in.xlsx":
        with write_table(path, ["id", "text"]) as writer:
            list(map(writer.write, ROWS))
    else:
        path.write_text(FILES[name], encoding="utf-8")
    (packed := tmp_path / f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    for source in (path, packed):
        assert lobes.read_table(source) == ROWS
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(source.read_bytes())))
        table = Table("-")
        assert [(one.cells, other.cells) for one, other in zip(table, table, strict=True)] == [(it, it) for it in ROWS]


@pytest.mark.parametrize(
    "content",
    [
        '{"id":{"a":1,"b":2},"text":{"a":"thé","b":"jam"}}',
        '{"a":{"text":"thé"},"b":{"text":"jam"}}',
        '{"links":[{"rel":"next"}],"items":[{"text":"thé"},{"text":"jam"}]}',
    ],
)
def test_the_needed_columns_show_where_the_rows_of_a_json_object_are(tmp_path, content):
    (path := tmp_path / "in.json").write_text(content, encoding="utf-8")
    assert [row["text"] for row in lobes.read_table(path, needs=["text"])] == ["thé", "jam"]


def test_parquet_values_become_json_values(tmp_path):
    row = {"day": datetime.date(2027, 1, 2), "price": Decimal("1.10"), "gap": float("nan"), "tags": ["a"]}
    row["single"] = 0.1
    polars.DataFrame([row], schema_overrides={"single": polars.Float32}).write_parquet(tmp_path / "in.parquet")
    [record] = Table(tmp_path / "in.parquet")
    assert [record.text(column) for column in row] == ["2027-01-02", "1.10", "", '["a"]', "0.1"]


@given(st.text(st.characters(codec="utf-8", exclude_characters='",;|\t\r\n\x1f'), max_size=30))
def test_valid_utf8_is_always_read_as_such(tmp_path, text):
    (path := tmp_path / "in.csv").write_bytes(f"id,text\n1,<{text}>\n".encode())
    table = Table(path, needs=["text"])
    assert ([record.text("text") for record in table], table.notices) == ([f"<{text}>"], [])


def test_utf8_with_a_stray_byte_is_not_taken_for_another_encoding(tmp_path):
    (path := tmp_path / "in.csv").write_bytes(FILES["in.csv"].encode() + b"3,it\x92s\n")
    for read in (lobes.read_table, lambda path: lobes.Document(path).blocks()):
        with pytest.raises(lobes.ConfigError, match="is UTF-8 text, but line 4 holds bytes that are not"):
            read(path)


def test_a_file_whose_lines_are_padded_with_nul_is_still_text(tmp_path):
    (tmp_path / "a.txt").write_bytes("Thé and scones\0\r\nwith jam\0\0".encode())
    assert lobes.read_table(tmp_path / "*.txt", needs=["text"])[0]["text"] == "Thé and scones\nwith jam"


@pytest.mark.parametrize("name", ["in.json", "in.jsonl"])
def test_the_encoding_of_json_is_never_guessed(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILES[name].removeprefix("\ufeff").encode("cp1252"))
    with pytest.raises(lobes.ConfigError, match="not UTF-8 text"):
        lobes.read_table(path)
    assert lobes.read_table(path, encoding="cp1252") == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv.gz", gzip.compress(b"id\n1\n" * 99, mtime=0)[:-12], "cannot read"),
        ("in.parquet", b"id\n1\n", "not a Parquet file"),
        ("in.json", b'[{"id":1},2]', "item 2: each item must be a JSON object"),
        ("in.json", b'[{"id":1}', "is not JSON"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(lobes.ConfigError, match=message):
        lobes.read_table(tmp_path / name)


@pytest.fixture
def folder(tmp_path):
    files = {"b.txt": b"jam", "old/a.txt": b"tea", "c.pdf": b"%PDF-1.4", "d.txt": b"", "out.csv": b"x"}
    for name, content in (files | dict.fromkeys([".DS_Store", "~$b.docx", ".git/config"], b"x")).items():
        (path := tmp_path / "mail" / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "mail"


def test_a_folder_has_a_row_for_each_file_whatever_its_own_name(folder):
    moved = folder.rename(folder.with_name("post [2027]"))
    sheet = Sheet(moved, "Sum it up", exclude=[moved / "out.csv"])
    prompts = list(sheet.prompts())
    assert [it.key.cells["file"] for it in prompts] == ["b.txt", "c.pdf", "d.txt", "old/a.txt"]
    assert (prompts[0].text, prompts[0].attach) == ("Sum it up", [str(moved / "b.txt")])
    assert [sheet.skipped(it.key) for it in prompts] == [None, None, "the file is empty", None]


def test_a_glob_can_start_in_a_folder_with_brackets_in_its_name(folder):
    moved = folder.rename(folder.with_name("post [2027]"))
    assert [row["file"] for row in lobes.read_table(moved / "[o]ld" / "*.txt")] == ["old/a.txt"]


def test_the_text_of_a_globs_files_goes_into_the_prompt(folder):
    sheet = Sheet(f"{folder}/**/*.[tp]??", "{file}: {text}")
    prompts = list(sheet.prompts())
    assert [(it.text, it.attach) for it in prompts if it.text] == [("b.txt: jam", []), ("old/a.txt: tea", [])]
    pdf, empty = (Row(it.key, error=ValueError()) for it in prompts[1:3])
    assert sheet.failed(pdf) and "leave {text} out" in sheet.cells(pdf)["error"]
    assert not sheet.failed(empty)
    with pytest.raises(lobes.ConfigError, match="no file matches"):
        Table(folder / "*.doc")


def test_a_list_in_the_answer_can_become_rows(api):
    line = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    lines = {"type": "array", "items": {"$ref": "#/$defs/Line"}}
    schema = {"type": "object", "properties": {"lines": lines, "paid": {"type": "boolean"}}, "$defs": {"Line": line}}
    api.reply('{"lines": [{"id": "a"}, {"id": "b"}], "paid": true}')
    api.reply('{"lines": [], "paid": false}')
    sheet = Sheet(ROWS, "{text}", schema=schema, explode="lines")
    answers = lobes.Atom().map_sync(sheet.prompts(), output=schema, concurrency=1)
    assert sheet.columns == ["id", "text", "paid", "lines_id", "error"]
    assert [list(cells.values()) for row in answers for cells in sheet.rows(row)] == [
        ["1", "thé", True, "a", None],
        ["1", "thé", True, "b", None],
        ["2", "jam", False, None, None],
    ]
    with pytest.raises(lobes.ConfigError, match="no list called 'paid' to make rows of; it has 'lines'"):
        Sheet(ROWS, "{text}", schema=schema, explode="paid")
