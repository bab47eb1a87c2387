"""The CPU time to turn an attachment into content blocks, for a small and a large file of each kind.

The libraries are loaded beforehand, and each figure is the least of three runs.
"""

import io
import random
import time

import docx
import openpyxl
import pillow_heif
from PIL import Image

import lobes

from .figures import Figure

LINE = "The supplier shall deliver the goods to Köln within thirty days of the order.\n"


def measure():
    pillow_heif.register_heif_opener()
    for work, data in files():
        document = lobes.Document(data, title=work)
        yield Figure(work, "CPU ms", min(cpu_ms(document) for _ in range(3)))


def files():
    for count, size in ((100, "8 kB"), (50_000, "4 MB")):
        yield f"UTF-8 text, {size}", (LINE * count).encode()
        yield f"Windows-1252 text, {size}", (LINE * count).encode("cp1252")
    for megabytes in (0.1, 30):
        yield f"PDF, {megabytes} MB", b"%PDF-1.7\n" + random.Random(0).randbytes(int(megabytes * 10**6))
    for count in (20, 5_000):
        word = docx.Document()
        for _ in range(count):
            word.add_paragraph(LINE)
        yield f"Word file, {count:,} paragraphs", saved(word)
    for count in (20, 10_000):
        book = openpyxl.Workbook()
        for number in range(count):
            book.active.append([number, f"Customer {number}", number * 1.25, "Köln", "paid"])
        yield f"Workbook, {count:,} rows of 5 cells", saved(book)
    yield "JPEG that fits, 1 megapixel", saved(photo(1200, 900), "JPEG")
    yield "JPEG to scale, 48 megapixels", saved(photo(8064, 6048), "JPEG")
    yield "HEIC, 12 megapixels", saved(photo(4032, 3024), "HEIF", enc_params={"preset": "ultrafast"})
    page = photo(2480, 3508).convert("1", dither=Image.Dither.NONE)
    for count in (2, 20):
        fax = saved(page, "TIFF", save_all=True, append_images=[page] * (count - 1), compression="group4")
        yield f"TIFF, {count} pages at 300 dpi", fax


def photo(width, height):
    size = (width // 16, height // 16)
    return Image.frombytes("RGB", size, random.Random(0).randbytes(size[0] * size[1] * 3)).resize((width, height))


def saved(thing, *args, **options):
    thing.save(file := io.BytesIO(), *args, **options)
    return file.getvalue()


def cpu_ms(document):
    began = time.process_time()
    document.blocks()
    return 1000 * (time.process_time() - began)
