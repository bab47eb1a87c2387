import datetime
import io
import zipfile

import openpyxl
import pytest
import xlsxwriter
import xlwt
from odf import opendocument, table, text

import lobes
from lobes.tables import Table


def xlsx(path, rows, merged=(), **options):
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet()
        for top, bottom, left, right in merged:
            sheet.merge_range(top, left, bottom, right, "")
        for at, row in enumerate(rows):
            for column, cell in enumerate(row):
                value, code = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.write(at, column, value, book.add_format({"num_format": code}))
    return path


def xls(path, rows, merged=()):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sheet1", cell_overwrite_ok=True)
    for span in merged:
        sheet.merge(*span)
    for at, row in enumerate(rows):
        for column, cell in enumerate(row):
            value, code = cell if isinstance(cell, tuple) else (cell, "General")
            sheet.write(at, column, value, xlwt.easyxf(num_format_str=code))
    book.save(str(path))
    return path


def ods(path, *rows, repeated=1):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="Sheet1")
    for row in rows:
        sheet.addElement(line := table.TableRow(numberrowsrepeated=repeated))
        for cell in row:
            shown, attributes = cell if isinstance(cell, tuple) else (cell, {})
            line.addElement(element := table.TableCell(**attributes) if shown is not None else table.CoveredTableCell())
            for paragraph in (shown or "").splitlines():
                element.addElement(text.P(text=paragraph))
    book.spreadsheet.addElement(sheet)
    book.save(str(path))
    return path


def repack(path, part, old, new):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as source, zipfile.ZipFile(path, "w", 8) as target:
        assert old in source.read(part)
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new) if name == part else source.read(name))
    return path


def values(path, needs=()):
    return [list(row.values()) for row in lobes.read_table(path, needs=needs)]


PHONE = "[<=9999999]###-####;\\(###\\)\\ ###-####"
SHOWN = [
    (9410312, "00000\\-0000", "00941-0312"),
    (7, '"PO-"0000', "PO-0007"),
    (123456, '"PO-"0000', "PO-123456"),
    (1632960001, "0##########", "01632960001"),
    (5550123, PHONE, "555-0123"),
    (2025550123, PHONE, "(202) 555-0123"),
    (12345678, "000-00-0000", "012-34-5678"),
    (0.125, "0%", "12.5%"),
    (1234.5, "#,##0", "1234.5"),
    (0, "#", "0"),
    (-3.5, '"$"0.00;("$"0.00)', "-$3.5"),
    (-3.5, '\\$0.00;"($"0.00\\)', "-$3.5"),
    (-3.5, '0.00 "CR";0.00 "DR"', "-3.5 DR"),
    (-3, "#,##0_ [$€-407];[Red]\\-#,##0\\ [$€-407]", "-3 €"),
    (-3, '_("$"* #,##0_);_("$"* \\(#,##0\\);_("$"* "-"_)', "-$3"),
    (3, '0" days"', "3 days"),
    (5, "[Red]0", "5"),
    (46400, "d-mmm-yy", "2027-01-13"),
    (46400, "m/d/yy h:mm", "2027-01-13 00:00:00"),
    (0.5625, "h:mm AM/PM", "13:30:00"),
    (1.25, "[h]:mm", "30:00:00"),
    (True, "General", "TRUE"),
]


@pytest.mark.parametrize("save", [xlsx, xls])
def test_a_number_is_read_with_what_its_format_means(tmp_path, save):
    path = save(tmp_path / f"in.{save.__name__}", [["code"], *([(value, code)] for value, code, _ in SHOWN)])
    assert values(path) == [[shown] for *_, shown in SHOWN]


def test_dates_that_count_from_1904_are_the_same_dates(tmp_path):
    path = xlsx(tmp_path / "in.xlsx", [["due"], [(datetime.date(2027, 3, 4), "d/m/y")]], date_1904=True)
    assert values(path) == [["2027-03-04"]]


@pytest.mark.parametrize("save", [xlsx, xls])
def test_a_merged_cell_is_in_each_of_its_rows_and_a_merged_title_is_skipped(tmp_path, save):
    rows = [["Orders"], ["shop", "item"], ["North", "tea"], ["", "jam"], ["", "oil"]]
    path = save(tmp_path / f"in.{save.__name__}", rows, merged=[(0, 0, 0, 1), (2, 3, 0, 0)])
    assert values(path) == [["North", "tea"], ["North", "jam"], ["", "oil"]]


def test_an_ods_file_gives_what_an_xlsx_file_would(tmp_path):
    def number(shown, value, kind="float"):
        return shown, {"valuetype": kind, "value": value}

    path = ods(
        tmp_path / "in.ods",
        ["shop", "a", "b"],
        [("North", {"numberrowsspanned": 2}), number("PO-0007", 7), number("13%", 0.125, "percentage")],
        [None, number("1,235", 1234.5), number("1.200,00 €", 1200, "currency")],
        ["West", number("1.5 kg", 1.5), number("1.5M", 1500000)],
        ["two\nlines", ("4/3/27", {"valuetype": "date", "datevalue": "2027-03-04", "numbercolumnsrepeated": 2})],
    )
    assert values(path) == [
        ["North", "PO-0007", "12.5%"],
        ["North", "1234.5", "1200 €"],
        ["West", "1.5 kg", "1500000"],
        ["two\nlines", "2027-03-04", "2027-03-04"],
    ]


def test_an_ods_file_keeps_the_codes_times_and_errors_of_libreoffice(tmp_path):
    cells = [
        ("2026-0042", {"valuetype": "float", "value": 42}),
        ("01.34.56", {"valuetype": "float", "value": 13456}),
        ("TRUE", {"valuetype": "float", "value": 1}),
        ("5:06", {"valuetype": "time", "timevalue": "PT1106045H06M07S"}),
        ("9000:30", {"valuetype": "time", "timevalue": "PT9000H30M00S"}),
        ("Err:502", {"valuetype": "string", "stringvalue": "failed"}),
    ]
    error = b'xmlns:c="urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0" c:value-type="error"'
    path = ods(tmp_path / "in.ods", ["code"], *([it] for it in cells))
    repack(path, "content.xml", b'office:string-value="failed"', error)
    assert values(path, ["code"]) == [["2026-0042"], ["01.34.56"], ["TRUE"], ["2026-03-04 05:06:07"], ["9000:30:00"]]


def test_an_export_that_is_only_named_xls_is_read_as_what_it_is(tmp_path):
    (path := tmp_path / "in.xls").write_text("id\titem\r\n007\ttea\r\n", encoding="utf-16")
    assert values(path) == [["007", "tea"]]
    path.write_text("\n<html><table><tr><td>id</td></tr></table></html>", encoding="utf-8-sig")
    with pytest.raises(lobes.ConfigError, match="is a web page or XML"):
        values(path)


def test_xls_and_ods_files_can_be_attached(tmp_path):
    for path in (xls(tmp_path / "a.xls", [["tea", "jam"]]), ods(tmp_path / "a.ods", ["tea", "jam"])):
        assert lobes.Document(path).blocks()[0]["source"]["data"] == "# Sheet1\n| tea | jam |"


def test_an_error_skips_its_row_only_in_a_used_column(tmp_path):
    book = openpyxl.Workbook()
    for row in (["item", "price"], ["tea", "#DIV/0!"], ["#N/A", 2]):
        book.active.append(row)
    book.save(path := tmp_path / "in.xlsx")
    found = [(record.cells["price"], record.skipped) for record in Table(path, needs=["item"]).records()]
    assert found == [("#DIV/0!", None), ("2", "its 'item' is #N/A")]


def test_a_formula_with_no_result_matters_only_in_a_used_column(tmp_path):
    path = xlsx(tmp_path / "in.xlsx", [["item", "size"], ["tea", "=LEN(A2)", None, "ask Kim"]])
    assert lobes.read_table(path, needs=["item"]) == [{"item": "tea", "size": "=LEN(A2)", "column 4": "ask Kim"}]
    with pytest.raises(lobes.ConfigError, match="cell B2: the formula has no saved result"):
        lobes.read_table(path, needs=["size"])


def test_a_total_that_was_never_worked_out_is_known_by_its_formula(tmp_path):
    path = xlsx(tmp_path / "in.xlsx", [["item", "due"], ["tea", 4], ["jam", 2], ["Total", "=SUM(B2:B3)"]])
    assert values(path, ["item", "due"]) == [["tea", "4"], ["jam", "2"]]


def test_far_rows_and_vast_merges_cost_nothing(tmp_path):
    path = xlsx(tmp_path / "in.xlsx", [["item"], ["tea"], ["jam"]], merged=[(1, 2, 1, 1)])
    repack(path, "xl/worksheets/sheet1.xml", b'<row r="3"', b'<row r="1999999999"')
    repack(path, "xl/worksheets/sheet1.xml", b"B2:B3", b"B2:XFD1999999999")
    assert values(path) == [["tea"], ["jam"]]


def test_a_small_file_that_stands_for_a_vast_sheet_is_refused(tmp_path):
    with pytest.raises(lobes.ConfigError, match="more than 10,000,000 cells: save the sheet as CSV"):
        lobes.read_table(ods(tmp_path / "rows.ods", ["a"], repeated=10**9))
    with pytest.raises(lobes.ConfigError, match="more than 10,000,000 cells"):
        lobes.read_table(ods(tmp_path / "columns.ods", [("a", {"numbercolumnsrepeated": 10**9})]))
    with pytest.raises(lobes.ConfigError, match="more than 500,000,000 characters"):
        lobes.read_table(ods(tmp_path / "text.ods", ["a" * 1000], repeated=10**6))


def test_entities_are_refused(tmp_path):
    entity = b"<!--" + b" " * 5000 + b'--><!DOCTYPE a [<!ENTITY a "aaaa">]><sst'
    path = repack(xlsx(tmp_path / "in.xlsx", [["item"]]), "xl/sharedStrings.xml", b"<sst", entity)
    with pytest.raises(lobes.ConfigError, match="XML entities"):
        lobes.read_table(path)
