"""Files as people save them, and what the model is given of each."""

import base64
import datetime
import io
import pickle
import struct
import zipfile
from pathlib import Path

import docx
import openpyxl
import pillow_heif
import pytest
from docx.oxml import parse_xml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.wire import png

import lobes
from lobes import ConfigError, Document

PDF = b"%PDF-1.7\n1 0 obj <</Type /Page>> endobj\n%%EOF\n"
WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
RED, BLUE = (255, 0, 0), (0, 0, 255)

pillow_heif.register_heif_opener()


def saved(thing, *args, **options):
    thing.save(file := io.BytesIO(), *args, **options)
    return file.getvalue()


def read(data, name="upload"):
    notices = []
    return Document(data, title=name).blocks(notices.append), notices


def text_of(data):
    (block,), _ = read(data)
    return block["source"]["data"]


def pixels(block):
    image = Image.open(io.BytesIO(base64.b64decode(block["source"]["data"])))
    assert Image.MIME[image.format] == block["source"]["media_type"] and not image.getexif()
    return image.convert("RGB")


def near(colour):
    return pytest.approx(colour, abs=25)


def repacked(data, part, change):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file := io.BytesIO(), "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == part else old.read(name))
    return file.getvalue()


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


async def test_each_source_is_sent_as_the_api_takes_it(claude, tmp_path):
    (tmp_path / "terms.pdf").write_bytes(PDF)
    notes, table = claude.upload("notes.txt", b"Notes"), claude.upload("sales.csv", b"a,b")
    documents = [
        Document(tmp_path / "terms.pdf"),
        Document(b"a,b", title="upload.csv"),
        Document(text="Half \ud83d", url="https://example.com/faq", title="FAQ"),
        Document(url="https://example.com/a.pdf"),
        Document(url="https://example.com/a.PNG?size=2"),
        Document(file_id=notes),
        Document(file_id=table, container=True),
    ]
    assert pickle.loads(pickle.dumps(documents)) == documents
    claude.reply("ok")
    agent = lobes.Agent(tools=[{"type": "code_execution_20260120", "name": "code_execution"}], store=tmp_path / "a.db")
    await agent.run("Read", attach=documents)
    sent = claude.requests[0]["messages"][0]["content"]
    assert [(it["type"], it.get("source", {}).get("type"), it.get("title")) for it in sent[:7]] == [
        ("document", "base64", "terms.pdf"),
        ("document", "text", "upload.csv"),
        ("document", "text", "FAQ"),
        ("document", "url", "https://example.com/a.pdf"),
        ("image", "url", None),
        ("document", "file", None),
        ("container_upload", None, None),
    ]
    assert sent[2]["source"]["data"] == "Half \ufffd"


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, "exactly one"),
        ({"source": b"a", "text": "a"}, "exactly one"),
        ({"source": 3}, "a path or bytes"),
        ({"text": b"a"}, "must be text"),
        ({"url": "file:///a.pdf"}, "must begin with https"),
        ({"source": "a.csv", "container": True}, "claude.upload"),
        ({"text": " \n"}, "is empty"),
    ],
)
def test_a_wrong_document_says_why(options, says):
    with pytest.raises(ConfigError, match=says):
        Document(**options).blocks()


@pytest.mark.parametrize("spelled", [str, Path, Document])
async def test_a_url_given_as_a_path_says_what_to_write(claude, spelled):
    with pytest.raises(ConfigError, match=r"write lobes.Document\(url='https://example.com/a.pdf'\)"):
        await lobes.Atom().ask("Read", attach=spelled("https://example.com/a.pdf"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("Größe: 5 m², für Müller – 30 € “netto”.\nGrüße", it) for it in ("cp1252", "utf-16", "utf-16-be", "utf-32")),  # noqa: RUF001
        ("Plain words, saved wide.\nAnd more of them.", "utf-16-le"),
        ("請求書の支払期限は来月の末日です。\nよろしくお願いします。", "shift_jis"),
        ("Счёт нужно оплатить до конца месяца.\nСпасибо за заказ.", "cp1251"),  # noqa: RUF001
    ],
)
async def test_text_in_a_common_encoding_is_read_and_the_encoding_named(claude, tmp_path, text, encoding):
    (path := tmp_path / "a.txt").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    (block,), (notice,) = read(path.read_bytes(), "a.txt")
    assert block["source"]["data"] == text and notice.startswith("a.txt was read as ")
    claude.reply("ok")
    await lobes.Atom(briefs=path).ask("Hi")
    assert claude.requests[0].system == text


@pytest.mark.slow
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r")))
def test_valid_utf8_is_always_read_as_such(text):
    (block,), notices = read(f"+ADw- ~{{ {text}".encode())
    assert (block["source"]["data"], notices) == (f"+ADw- ~{{ {text}", [])


def test_a_fax_gets_the_shape_of_its_paper():
    page = Image.new("1", (1728, 1100), 1)
    blocks, _ = read(saved(page, "TIFF", compression="group4", dpi=(204, 98), save_all=True, append_images=[page]))
    assert [pixels(block).size for block in blocks] == [(1509, 2000)] * 2


def test_a_pdf_loses_what_is_in_front_of_it_and_a_text_about_pdfs_stays_text():
    (block,), notices = read(b"\xef\xbb\xbf\r\n" + PDF)
    assert base64.b64decode(block["source"]["data"]) == PDF and "5 bytes" in notices[0]
    (block,), _ = read(b"\n" + PDF + bytes(3000), "padded.pdf")
    assert base64.b64decode(block["source"]["data"]).startswith(PDF)
    assert text_of(b"A file begins with %PDF-1.7.") == "A file begins with %PDF-1.7."


def test_a_word_file_keeps_its_order_numbers_tables_and_changes():
    word = docx.Document()
    word.sections[0].header.paragraphs[0].text = "Acme Ltd"
    word.sections[0].footer.paragraphs[0].text = "VAT 123"
    word.add_paragraph("Pay on time.", style="List Number")
    changed = word.add_paragraph("Notice is ", style="List Number")._p
    changed.append(parse_xml(f"<w:del {WORD}><w:r><w:delText>30</w:delText></w:r></w:del>"))
    changed.append(parse_xml(f"<w:moveFrom {WORD}><w:r><w:t>moved away</w:t></w:r></w:moveFrom>"))
    changed.append(parse_xml(f"<w:ins {WORD}><w:r><w:t>60 days.</w:t></w:r></w:ins>"))
    table = word.add_table(3, 3)
    for at, text in enumerate(["Item", "Qty", "Price", "A|B\nsmall", "", "9.50", "Total", "", "19"]):
        table.cell(*divmod(at, 3)).text = text
    table.cell(2, 0).merge(table.cell(2, 1))
    word.add_picture(io.BytesIO(saved(Image.new("RGB", (4, 4)), "PNG")))
    (block,), notices = read(saved(word), "terms.docx")
    assert [line for line in block["source"]["data"].splitlines() if line] == [
        "Acme Ltd",
        "1.\tPay on time.",
        "2.\tNotice is 60 days.",
        "| Item | Qty | Price |",
        r"| A\|B small |  | 9.50 |",
        "| Total |  | 19 |",
        "[picture]",
        "VAT 123",
    ]
    assert notices == ["terms.docx was converted to text, without its pictures"]


def word_lines(body, numbering=""):
    word = docx.Document()
    word.element.body[:] = parse_xml(f"<w:body {WORD}>{body}</w:body>")
    word.part.numbering_part.element[:] = parse_xml(f"<w:numbering {WORD}>{numbering}</w:numbering>")
    return [line.strip() for line in text_of(saved(word)).splitlines() if line]


def paragraph(text, settings=""):
    return f"<w:p><w:pPr>{settings}</w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>"


@pytest.mark.parametrize("legal", ["<w:isLgl/>", '<w:isLgl w:val="on"/>'])
def test_clauses_have_the_numbers_that_word_shows(legal):
    def clause(text, depth, id=1, more=""):
        return paragraph(text, f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{id}"/></w:numPr>{more}')

    forms = [("upperRoman", "Article %1", ""), ("decimalZero", "%1.%2", ""), ("lowerLetter", "(%3)", "")]
    levels = "".join(
        f'<w:lvl w:ilvl="{at}"><w:start w:val="1"/><w:numFmt w:val="{form}"/>{more}<w:lvlText w:val="{text}"/></w:lvl>'
        for at, (form, text, more) in enumerate([*forms, ("decimal", "%1.%4", legal)])
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride>'
    lists = "".join(
        f'<w:num w:numId="{id}"><w:abstractNumId w:val="0"/>{more}</w:num>'
        for id, more in enumerate(["", "", restart], 1)
    )
    body = [
        *(clause("Term", 0), clause("Start", 1), clause("", 0, more="<w:rPr><w:del/></w:rPr>")),
        *(clause("Fees", 0, id=2), clause("Amount", 1), clause("net", 2), clause("or", 3), clause("gross", 2)),
        *(clause("Aside", 0, id=0), clause("Annex", 0, id=3), clause("Prices", 0, id=3)),
    ]
    assert word_lines("".join(body), f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>{lists}') == [
        *("Article I\tTerm", "I.01\tStart", "Article II\tFees", "II.01\tAmount", "(a)\tnet", "2.1\tor"),
        *("(b)\tgross", "Aside", "Article IX\tAnnex", "Article X\tPrices"),
    ]


def test_a_word_file_keeps_its_minus_signs_powers_and_struck_prices():
    runs = [
        "<w:t>Owed: </w:t><w:noBreakHyphen/><w:t>5 per 10</w:t>",
        '<w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>3</w:t>',
        '<w:rPr><w:strike w:val="0"/></w:rPr><w:t>,</w:t><w:cr/>',
        "<w:rPr><w:strike/></w:rPr><w:t>90</w:t>",
        "<w:t>80</w:t>",
    ]
    body = "".join(f"<w:r>{run}</w:r>" for run in runs)
    assert word_lines(f"<w:p>{body}</w:p>") == ["Owed: -5 per 10³,", "~~90~~80"]


def test_a_word_table_stays_whole_around_fields_boxes_and_inner_tables():
    def row(*cells, settings=""):
        return f"<w:tr><w:trPr>{settings}</w:trPr>{''.join(f'<w:tc>{cell}</w:tc>' for cell in cells)}</w:tr>"

    def field(content):
        return f"<w:sdt><w:sdtPr/><w:sdtContent>{content}</w:sdtContent></w:sdt>"

    a, b, c = map(paragraph, "abc")
    box = f"<w:p><w:r><w:pict><w:txbxContent>{c}</w:txbxContent></w:pict></w:r></w:p>"
    rows = [
        row(a, field(b)),
        field(row(b, c)),
        row(a, a, settings="<w:del/>"),
        row(f"<w:tbl>{row(c, a)}</w:tbl>", box),
        row(b, settings='<w:gridBefore w:val="1"/>'),
    ]
    assert word_lines(f"<w:tbl>{''.join(rows)}</w:tbl>") == [
        *("| a | b |", "| b | c |", "| [inner table 1] | c |", "|  | b |"),
        *("Inner table 1:", "| c | a |"),
    ]


def test_a_workbook_gives_each_visible_sheet():
    book = workbook(["Due", None, "Paid"], [], [datetime.date(2027, 1, 31), 0.1 + 0.2, True], ["Sum", "=B3*2"])
    book.create_sheet("Notes")["B2"] = "Net 30"
    book.create_sheet("Margins").append(["secret"])
    book["Margins"].sheet_state = "hidden"
    (block,), notices = read(saved(book))
    assert block["source"]["data"] == (
        "# Sheet\n| Due |  | Paid |\n| 2027-01-31 | 0.3 | TRUE |\n| Sum | =B3*2 |\n\n# Notes\n|  | Net 30 |"
    )
    assert "hidden sheet, 'Margins'" in notices[0]


@pytest.mark.parametrize(
    ("value", "spelling", "shown"),
    [
        (0.075, "0.0%", "7.5%"),
        (1, "0%", "100%"),
        (42, '"INV-"00000', "INV-00042"),
        (21341234, "00000\\-0000", "02134-1234"),
        (1234.567, "#,##0.00\\ [$€-407];[Red]-#,##0.00", "1234.567 €"),
        (-5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "-$5"),
        (1500000, '0.0,,"M"', "1500000"),
        (12, '0" kg"', "12 kg"),
        (1.5, "# ?/?", "1.5"),
        (1200, "0.00E+00", "1200"),
        (7, "@", "7"),
    ],
)
def test_a_number_keeps_what_its_format_means(value, spelling, shown):
    book = workbook([value])
    book.active["A1"].number_format = spelling
    assert text_of(saved(book)) == f"# Sheet\n| {shown} |"


def test_every_page_of_a_tiff_is_an_image():
    deep = Image.new("I;16", (30, 20), 20_000)
    deep.putpixel((0, 0), 60_000)
    pages = [Image.new("RGB", (30, 20), RED), Image.new("1", (20, 30), 1), deep, Image.new("RGBA", (9, 9))]
    blocks, notices = read(saved(pages[0], "TIFF", save_all=True, append_images=pages[1:]), "fax.tif")
    assert [pixels(it).getpixel((5, 5)) for it in blocks] == [RED, (255,) * 3, near((85,) * 3), (255,) * 3]
    assert notices == ["fax.tif was converted from TIFF to 4 images"]


@pytest.mark.parametrize("kind", ["BMP", "HEIF", "TIFF"])
def test_another_image_format_is_converted(kind):
    (block,), notices = read(saved(Image.new("RGB", (64, 48), BLUE), kind))
    assert (pixels(block).size, pixels(block).getpixel((9, 9))) == ((64, 48), near(BLUE))
    assert notices == [f"upload was converted from {kind}"]


@pytest.mark.parametrize(
    ("kind", "size", "sent"),
    [("JPEG", (8064, 6048), (1500, 2000)), *((it, (80, 64), (64, 80)) for it in ("JPEG", "PNG", "TIFF", "HEIF"))],
)
def test_a_photo_is_upright_and_fits(kind, size, sent):
    photo, tags = Image.new("RGB", size, BLUE), Image.Exif()
    photo.paste(RED, (0, 0, size[0] // 2, size[1]))
    tags[0x0112] = 6  # The left side is the top.
    (block,), _ = read(saved(photo, kind, exif=tags.tobytes()))
    image = pixels(block)
    assert (image.size, image.getpixel((sent[0] - 5, 5)), image.getpixel((5, sent[1] - 5))) == (
        sent,
        near(RED),
        near(BLUE),
    )


def test_an_image_that_fits_is_sent_as_it_is():
    (block,), notices = read(png(3000, 2))
    assert (base64.b64decode(block["source"]["data"]), notices) == (png(3000, 2), [])


def long_word():
    return repacked(saved(docx.Document()), "word/document.xml", lambda xml: xml + b" " * 2**25)


def empty_paragraphs():
    many = b"<w:body>" + b"<w:p/>" * 10**5
    return repacked(saved(docx.Document()), "word/document.xml", lambda xml: xml.replace(b"<w:body>", many))


def entities():
    entity = b'<!DOCTYPE a [<!ENTITY a "aaaa">]><worksheet'
    return repacked(saved(workbook([1])), "xl/worksheets/sheet1.xml", lambda xml: xml.replace(b"<worksheet", entity))


def wide_span():
    word = docx.Document()
    word.add_table(1, 1).cell(0, 0)._tc.grid_span = 2_000_000_000
    return saved(word)


def far_columns():
    return saved(workbook(*[{"XFD": 1}] * 100))


def repeated_text():
    return saved(workbook(*[["word " * 6000] * 30] * 20))


def vast_bitmap():
    small = saved(Image.new("1", (1, 1)), "BMP")
    return small[:18] + struct.pack("<ii", 60_000, 60_000) + small[26:]


def many_pages():
    return saved(page := Image.new("1", (1, 1)), "TIFF", save_all=True, append_images=[page] * 100)


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (long_word, "unpacks to more than"),
        (empty_paragraphs, "paragraphs"),
        (entities, "XML entities"),
        (wide_span, "cells"),
        (far_columns, "cells"),
        (repeated_text, "more than"),
        (vast_bitmap, "exceeds limit"),
        (many_pages, "more than 100 pages"),
    ],
)
def test_a_file_that_would_expand_without_bound_is_refused(make, says):
    with pytest.raises(ConfigError, match=f"^upload .*{says}"):
        read(make())


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99), "has a password, or is in an old Office format"),
        (b"II*\0\xff\xff", "damaged"),
        (b"\x7fELF\2\1\1" + bytes(range(256)), "not text"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(data, says):
    with pytest.raises(ConfigError, match=says):
        read(data)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("lobes._util.extras.find_spec", lambda name: None)
    for data in (saved(docx.Document()), saved(Image.new("1", (1, 1)), "BMP")):
        with pytest.raises(ConfigError, match='"documents" extra'):
            read(data)


async def test_a_job_tells_documents_apart_and_says_what_it_converted(claude, tmp_path):
    sheet = saved(workbook(["a"]))
    documents = [Document(sheet, title="a"), Document(sheet, title="b"), Document(saved(workbook(["b"])), title="a")]
    claude.reply("ok", times=3)
    for _ in range(2):
        prompts = [lobes.Prompt("Read", attach=it) for it in (*documents, documents[0])]
        rows = [row async for row in lobes.Atom().map(prompts, job="j", store=tmp_path / "j.db")]
        assert [row.result.notices for row in rows] == [(f"{name} was converted to text",) for name in "abaa"]
    assert len(claude.requests) == 3


async def test_a_message_of_many_images_has_the_large_ones_scaled(claude):
    Image.new("L", (3000, 30)).save(wide := io.BytesIO(), "PNG")
    claude.reply("Seen.", times=2)
    assert not (await lobes.Atom().ask("Look", attach=[wide.getvalue()] * 20)).notices
    result = await lobes.Atom().ask("Look", attach=[Document(wide.getvalue(), title="Last"), *[wide.getvalue()] * 20])
    assert "Last was scaled to at most 2000 pixels a side" in result.notices
    assert claude.requests[-1].blocks[0]["text"] == "Last:"
