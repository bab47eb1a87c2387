import openpyxl
import pytest

import lobes
from lobes.tables import Table

TOTAL, FOOTER, UNITS = "it is the sum of rows above", "it is a footer", "it gives the columns' units"


def table(tmp_path, content, needs=("name",), name="in.csv"):
    (tmp_path / name).write_text(content.replace("/", "\n"), encoding="utf-8")
    return Table(tmp_path / name, needs=needs)


@pytest.mark.parametrize(
    ("content", "skipped"),
    [
        ("name,due/Kim,4/Lee,9/Total,13", {4: TOTAL}),
        ("name;due/Kim;1.200,50 €/Lee;0,25 €//Summe;1.200,75 €", {5: TOTAL}),
        ('name,due/Kim,"$1,200"/Lee,(200)/TOTAL:,"$1,000"//Generated on May 4, 2027', {4: TOTAL, 6: FOOTER}),
        ("id,name,due/7,Kim,4/8,Lee,9/,,13", {4: TOTAL}),
        ("id,name,due,note/7,Kim,4,a/8,Lee,9,b/Total,,13", {4: TOTAL}),
        ("name,due/Kim,4/North total,4/Lee,9/Max,1/South total,10/Grand total,14", {3: TOTAL, 6: TOTAL, 7: TOTAL}),
        ("name,won,lost,rate/Kim,4,1,80%/Lee,9,6,60%/Total,13,7,65%", {4: TOTAL}),
        ("id,name,due,currency/7,Kim,4,EUR/8,Lee,9,EUR/,Total,13,EUR", {4: TOTAL}),
        ("id,name,due/7,Kim,4/8,Lee,9/Total,2 customers,13", {4: TOTAL}),
        ("name,due,currency/Kim,4,EUR/Lee,9,EUR/Total,20,EUR", {}),
        ("name,due,currency/Kim,4,EUR/Total,4,EUR", {}),
        ("name,due/Kim,4/Lee,9/All,13", {4: TOTAL}),
        ("name,due/Kim,4/Lee,9/Total due,13", {4: TOTAL}),
        ("name,stars/Good,2/Poor,3/Total waste of money,5/Fine,3", {}),
        ("name,stars/Good,1/Wrong order total,1/Sum is wrong,1", {}),
        ("name,seats/Kim,1/Total,1/Lee,3", {}),
        ("name,due/=SUM(B1:B2),4", {}),
        ("name,due/Kim,4/Lee,9/Total,20", {}),
        ("name,due/Kim,4/Lee,9/Max,13", {}),
        ("id,name/1,Kim/2,Lee/3,Total", {}),
        ("name,due,city/Kim,4,Rome/Lee,9,Oslo/Total,13,Paris", {}),
        ("name,due,load/,EUR,[kg]/Kim,4,1.5", {2: UNITS}),
        ("id,name/--,----/1,Kim", {2: "it underlines the header"}),
        ("id | name/---+-----/1 | Kim", {2: "it underlines the header"}),
        ("name,currency/,EUR/Kim,USD", {}),
        ("name,due/[deleted],(200)/Kim,4", {}),
        (",id,name/,1,Kim//,Printed on May 4,", {4: FOOTER}),
        ("name,team/Kim,a//Printed on:,May 4", {4: FOOTER}),
        ("name,team/Kim,a//Copyright 2027 Acme/Confidential - do not share", {4: FOOTER, 5: FOOTER}),
        ("name,team/Kim,a//Note: my parcel is late,b", {}),
        ("name,team/Kim,a/Copyright claim on my video", {}),
        ("id,name/1,Kim/2,Lee/(2 rows)", {4: FOOTER}),
        ("id,name/1,Kim//For internal use/Page 1 of 1", {4: FOOTER, 5: FOOTER}),
        ("name,team/Kim,a//Exported by Lee", {4: FOOTER}),
        ("name,team/Kim,a//Lee Smith,", {}),
        ("name,team/Kim,a/Note: my parcel is late,", {}),
        ("name/Kim/Note: call back", {}),
        ("id,name/1,Kim//2,Lee", {}),
        ("id,name/1,Kim/\ufeffid,name/2,Lee", {3: "it repeats the header"}),
    ],
)
def test_a_row_is_skipped_only_on_evidence(tmp_path, content, skipped):
    read = table(tmp_path, content)
    assert {record.line: record.skipped for record in read.records() if record.skipped} == skipped
    assert len(list(read)) == read.count - len(skipped)
    assert all(any(f"line {line} is skipped" in notice for notice in read.notices) for line in skipped)


def test_a_skipped_footer_keeps_all_its_text(tmp_path):
    *_, footer = table(tmp_path, "id,name/1,Kim//Printed on Monday, May 4, 2027").records()
    assert ",".join(footer.cells.values()) == "Printed on Monday, May 4, 2027"


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("name,tag,tag,tag 2,/Kim,a,b,c,d", [{"name": "Kim", "tag": "a", "tag 3": "b", "tag 2": "c", "column 5": "d"}]),
        ("id,name,note/1,Kim/2", [{"id": "1", "name": "Kim", "note": ""}, {"id": "2", "name": "", "note": ""}]),
        ("Export,Customers/Month,May/id,name/1,Kim", [{"id": "1", "name": "Kim"}]),
        ('id\tname\n1\t"Big" Kim\n2\t"Lee\n', [{"id": "1", "name": '"Big" Kim'}, {"id": "2", "name": '"Lee'}]),
        ('id\tname\n1\t"Kim\n2\tis 6"\n', [{"id": "1", "name": '"Kim'}, {"id": "2", "name": 'is 6"'}]),
    ],
)
def test_an_everyday_oddity_loses_nothing(tmp_path, content, rows):
    assert [record.cells for record in table(tmp_path, content)] == rows


@pytest.mark.parametrize("title", ["", "Customers//", "Customers,/", "Customers, May 2027//"])
def test_a_title_is_found_with_no_columns_named(tmp_path, title):
    rows = table(tmp_path, title + "id,name,due/1,Kim,4", needs=())
    assert [record.cells for record in rows] == [{"id": "1", "name": "Kim", "due": "4"}]


@pytest.mark.parametrize("title", ["Name/", "Name//", "Name,,/,,/", "Name,Acme/Month,May//", ",Name,Totals/"])
def test_a_title_that_has_a_columns_name_is_not_the_header(tmp_path, title):
    rows = table(tmp_path, title + "id,name,due/1,Kim,4")
    assert [record.cells for record in rows] == [{"id": "1", "name": "Kim", "due": "4"}]


@pytest.mark.parametrize("content", ["field,name/sort,name/a,b", ",name/0,name/1,b", "field,name/a,b//sort,name/a,b"])
def test_a_cell_that_has_its_columns_name_is_data(tmp_path, content):
    assert "name" in [record.text("name") for record in table(tmp_path, content)]


def test_a_workbook_can_have_a_header_of_two_rows_and_totals_that_were_never_worked_out(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "name", "due"], [None, None, "in all"], [1, "Kim", 4], [None, None, "=SUBTOTAL(109,[due])"]):
        book.active.append(row)
    book.active.merge_cells("A1:A2"), book.active.merge_cells("B1:B2")
    book.save(tmp_path / "in.xlsx")
    assert lobes.read_table(tmp_path / "in.xlsx", needs=["name"]) == [{"id": "1", "name": "Kim", "due": "4"}]


def test_read_table_spells_columns_as_asked_and_logs_what_it_left_out(tmp_path, caplog):
    path = table(tmp_path, " NAME,due/Kim,4/Total,4").path
    assert lobes.read_table(path, needs=["name"]) == [{"name": "Kim", "due": "4"}]
    assert caplog.messages == [f"{path}, line 3 is skipped: {TOTAL}"]


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("id,name,due/1,Kim,4/2,Lee,9//region,total/North,13", 5),
        ("id,name,due/1,Kim,4/2,Lee,9///By region/ref,owner,paid/7,Max,1", 7),
        ("id,name/1,Kim/2,Lee//Owners//team,city,lead/Sales,Rome,Max", 7),
        ("id,name/1,Kim/2,Lee//id,city/7,Rome", 5),
        ("name,city/Kim,Rome/Lee,Oslo//City,Name/Paris,Max", 5),
        ("name,city/Kim,Rome/Lee,Oslo//region,Q1 sales,total/North,4,13/South,1,2", 5),
        ("id,name/" + "1,Kim/2,Lee//" * 30 + "code,rate/" + "EUR,1.1/" * 30, 92),
    ],
)
def test_a_second_table_is_refused_by_its_row(tmp_path, content, line, kind):
    book = openpyxl.Workbook()
    for row in content.split("/"):
        book.active.append(row.split(","))
    book.save(tmp_path / "in.xlsx")
    (tmp_path / "in.csv").write_text(content.replace("/", "\n"))
    with pytest.raises(lobes.ConfigError, match=f" {line} looks like the header of a second table"):
        lobes.read_table(tmp_path / f"in.{kind}", needs=["name"])


@pytest.mark.parametrize(
    ("content", "count"),
    [
        ("name,city/Kim,Rome/Lee,Oslo//Max,Paris/Ann,Bern", 4),
        ("name,due,paid/Kim,4,1/Lee,9,2//Max,unknown,TBD/Ann,3,1", 4),
        ("name,age/Kim,4/Lee,9//Max,forty/Ann,3", 4),
        ("name,city,note/Kim,Rome,late/Lee,Oslo,paid//Max,Paris,/Ann,Bern,", 4),
        ("name,value/age,31/zip,75001//city,Paris/owner,Ann", 4),
        ("name,due/Kim,4/Lee,9//South,/Max,1/Ann,3", 5),
        ("id,name/1,Kim/2,Lee//id,name/3,Max", 3),
        ("email,name/kim1@x.org,Kim/lee2@x.org,Lee//max@x.org,Max/ann@x.org,Ann", 4),
        ("name,note/Kim,order 12 is late/Lee,room 4 was cold//Max,fine/Ann,good", 4),
    ],
)
def test_blank_rows_alone_do_not_make_a_second_table(tmp_path, content, count):
    assert len(list(table(tmp_path, content))) == count
