"""A workbook's numbers and dates as text, with what their formats add to the meaning."""

import datetime
import functools
import re
from decimal import Decimal
from typing import NamedTuple

ERRORS = frozenset({"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"})

_PIECE = re.compile(r'"([^"]*)"|\\(.)|[_*].|\[[^\]]*\]|(General|[0#?.,]|E[+-])|([^@])', re.IGNORECASE)
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|General', re.IGNORECASE)
_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])+')
_SIGN = re.compile(r"(\[[^\]]*\]|[_*].|[Ee]-)|\\?[-()]")
_CONDITION = re.compile(r"\[([<>]?)(=?)(-?\d+(?:\.\d+)?)\]")


class Figure(str):
    """The text of a cell that held a plain number, which can go back into a workbook as a number."""

    __slots__ = ()


class Formula(str):
    """A formula that no spreadsheet has worked out, as it is written."""

    __slots__ = ()


class _Shape(NamedTuple):
    pieces: list[str]
    places: list[int]
    """Which of the pieces stand for the number."""
    is_percent: bool


def number_text(value: float, code: str, from_1904: bool = False) -> str:
    """The text of a numeric cell whose format is `code`.

    A number is never rounded. It keeps a percent sign, a currency or a unit, and the shape of a code such as INV-00042.
    """
    if code != "General" and (parts := _date_parts(code)) and 0 <= value < 2_957_000:
        return _date_text(value, parts, from_1904)
    digits = f"{value:.15g}" if isinstance(value, float) else str(value)
    if "e" in digits:
        digits = f"{Decimal(digits):f}"
    if code == "General" or _date_parts(code) or not (shape := _shape(_section(code, value))):
        return Figure(digits)
    pieces, places = shape.pieces, shape.places
    if shape.is_percent:
        digits = f"{Decimal(digits).scaleb(2):f}"
    if digits.isdigit() and all(pieces[at] in "0#" for at in places):
        text = _as_code(digits, shape)
    else:
        sign = "-" * digits.startswith("-")
        text = f"{sign}{''.join(pieces[: places[0]]).lstrip()}{digits.lstrip('-')}{''.join(pieces[places[-1] + 1 :])}"
    return Figure(digits) if text.strip() == digits else text.strip()


def _as_code(digits: str, shape: _Shape) -> str:
    """Fills the places from the right, and gives the first all that is left over."""
    pieces = list(shape.pieces)
    for at in reversed(shape.places):
        cut = 0 if at == shape.places[0] else -1
        pieces[at], digits = digits[cut:] or pieces[at].strip("#"), digits[:cut]
    return "".join(pieces)


def _section(code: str, value: float) -> str:
    """The first, or the second for a negative number, unless they have conditions, as a telephone number's have."""
    if ";" not in code:
        return code
    if value < 0 and ";;" not in code and not _CONDITION.search(code) and len(sections := _SECTION.findall(code)) > 1:
        return _SIGN.sub(lambda found: found[1] or "", sections[1])  # The sign goes in front, however this shows it.
    for section in _SECTION.findall(code):
        if not (found := _CONDITION.search(section)):
            return str(section)
        bound = float(found[3])
        if (found[2] and value == bound) or (found[1] == "<" and value < bound) or (found[1] == ">" and value > bound):
            return str(section)
    return "General"


@functools.lru_cache(256)
def _shape(section: str) -> _Shape | None:
    """None if the format adds nothing that is true of the whole value: it shows millions, say, or a fraction."""
    found = _PIECE.findall(re.sub(r"\[\$([^\]-]*)[^\]]*\]", r'"\1"', section))
    places = [at for at, (_, _, digit, _) in enumerate(found) if digit]
    if not places or found[places[-1]][2] == "," or any(digit == "?" for _, _, digit, _ in found):
        return None
    return _Shape(["".join(piece) for piece in found], places, any(plain == "%" for *_, plain in found))


@functools.lru_cache(256)
def _date_parts(code: str) -> frozenset[str]:
    """The letters of a date's or a time's format, with "[" for a duration."""
    return frozenset(_LITERAL.sub("", code).lower()) & frozenset("dmyhs[")


def _date_text(days: float, parts: frozenset[str], from_1904: bool) -> str:
    span = datetime.timedelta(milliseconds=round(days * 86_400_000))
    if "[" in parts:
        return duration_text(span.total_seconds())
    if days < 1 and not parts & {"d", "y"}:
        return str((datetime.datetime.min + span).time())
    # Excel counts a 29 February 1900, which there never was.
    start = datetime.datetime(1904, 1, 1) if from_1904 else datetime.datetime(1899, 12, 30 + (days < 60))
    moment = start + span
    return str(moment if "h" in parts or moment.time() != datetime.time() else moment.date())


def duration_text(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"
