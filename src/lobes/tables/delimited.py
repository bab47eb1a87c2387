"""CSV and TSV files, with whatever delimiter they have."""

import csv
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import islice

from ..errors import ConfigError
from .cells import MAX_HEADER_ROW
from .file import MAX_ROW_CHARACTERS, InputFile, too_long
from .grid import Grid
from .header import Header, Line, find_header, matches

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"


class _QuoteError(ConfigError):
    """A quote does not open or close a cell as it should."""


def delimited_rows(file: InputFile, needs: set[str], notices: list[str]) -> Grid:
    file.guess_encoding(notices)
    where = f"{file.name}, line"
    header = _header(file, needs, notices)
    spaced = {name[0] for name in header.names[1:] if name} == {" "}
    try:
        return Grid(lambda: _rows(file, header.delimiter, spaced=spaced), header, needs, where, notices)
    except _QuoteError:
        if header.delimiter == "\t" or (header.delimiter == NO_DELIMITER and file.suffix in (".tsv", ".tab")):
            with suppress(ConfigError):  # Many programs write TSV without quoting.
                grid = Grid(lambda: _unquoted(file, header), header, needs, where, notices)
                notices.append(f"{file.name} does not quote its cells, so its quotes are read as text")
                return grid
        raise


def _header(file: InputFile, needs: set[str], notices: list[str]) -> Header:
    heads: dict[str, list[Line]] = {}
    for delimiter in DELIMITERS:
        with closing(_rows(file, delimiter, spaced=True, strict=False)) as rows:
            heads[delimiter] = list(islice(rows, MAX_HEADER_ROW))
    line, names, delimiter = find_header(heads, needs, f"{file.name}, line", notices)
    if "\0" in "".join(names):
        raise file.not_text()
    if len(names) == 1 and not any(len(it) > 1 and matches(it, needs) for head in heads.values() for _, it in head):
        delimiter = NO_DELIMITER  # A list with one heading: its commas are text.
    with closing(_rows(file, delimiter, strict=False)) as rows:
        plain = next((cells for at, cells in islice(rows, MAX_HEADER_ROW) if at == line), names)
    if len(plain) == len(names):  # Keeps the sign of a file that has a space after each delimiter.
        names = [" " * raw.startswith(" ") + name for raw, name in zip(plain, names, strict=True)]
    return Header(line, names, delimiter)


def _rows(file: InputFile, delimiter: str, *, spaced: bool = False, strict: bool = True) -> Generator[Line, None, None]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    with closing(file.lines("")) as lines:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=strict)
        line = 1
        try:
            for cells in reader:
                if strict and reader.line_num > line and delimiter == "\t" and _spans_rows(cells):
                    raise _QuoteError(
                        f"{file.name}, line {line}: a quote here opens a cell that takes in the rows below it; "
                        "delete the quote, or save the file as .csv"
                    )
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            if strict and "field limit" in str(error):
                raise too_long(f"{file.name}, line {line}", "the cell", ": is its closing quote missing?") from None
            if strict:
                cause = str(error).replace(f"'{NO_DELIMITER}'", "a line break")
                raise _QuoteError(
                    f"{file.name}, line {line}: a cell that opens with a quote must end with one, "
                    f"and a quote inside it is doubled ({cause})"
                ) from None


def _unquoted(file: InputFile, header: Header) -> Iterator[Line]:
    """Only a file in which each line with a quote is a whole row can be read this way."""
    for line, text in enumerate(file.lines(""), 1):
        cells = text.rstrip("\r\n").split(header.delimiter)
        if line > header.line and '"' in text and len(cells) != len(header.names):
            raise _QuoteError(f"line {line} is not a whole row")
        yield line, cells


def _spans_rows(cells: list[str]) -> bool:
    """In a TSV file without quoting, two stray quotes would make one row of several."""
    lines = "\t".join(cells).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return len(cells) > 1 and all(line.count("\t") == len(cells) - 1 for line in lines)
