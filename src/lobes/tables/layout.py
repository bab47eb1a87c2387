"""The evidence that a row is not data: totals, units and footers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

_TOTAL_WORD = (
    r"\W*(?:(?:grand|sub|sous)[ -]?)?(?:tota(?:l|ls|le|al|ux)|sum|summ[ae]|suma|gesamt\w*|zwischensumme|razem"
    r"|итого|合計|合计|总计)\b"
)
TOTAL = re.compile(_TOTAL_WORD + r"|.{1,40} total$|all$", re.IGNORECASE)
_BARE_TOTAL = re.compile(_TOTAL_WORD + r"\W*|all", re.IGNORECASE)
FOOTER = re.compile(
    r"\W*(?:(?:report |file |data )?(?:generated|exported|printed|downloaded|extracted|created|prepared|last updated)"
    r"(?: on\b| at\b| by\b| from\b|:| \d|$)|(?:sources?|notes?|(?:total|row|record) ?\w*) ?:|page \d+ of \d+"
    r"|[\d,]+ (?:rows?|records?)(?:\(s\))?(?: affected| selected| exported)?\W*$|end of (?:report|file|data)"
    r"|confidential(?: information)?(?:\W*$| ?[-:,|\u2013]| and )|copyright (?:©|\(c\)|\d{4}))|©",
    re.IGNORECASE,
)
MANY_ROWS = 5
_SUM_DOWN = re.compile(r"=(?:SUM\(|SUBTOTAL\(\d+,)(?:([A-Z]+)\d+:\1\d+|\w*\[[^\[\]@]+\])\)")
_UNIT = re.compile(
    r"[(\[].{1,20}[)\]]|(?:in )?(?:[%$€£¥]|°[CF]?|[kmcµ]?[gmlsWV][²³23]?|kWh|h|hrs?|hours|min|days|years|pcs"
    r"|units?|lbs?|ft|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR)(?:/\w{1,5})?"
)
_COUNT = re.compile(r"\d+ [^\W\d]+")
_NUMBER = re.compile(r"([-\u2212(]?)\s*(?:[$€£¥]|[A-Z]{3} )?\s*(-?)(\d[\d.,'\s]{0,30})(?:[$€£¥%]|[A-Za-z]{1,3})?\)?")


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def is_number(cell: str) -> bool:
    return len(cell) < 50 and bool(_NUMBER.fullmatch(cell.strip()))


def are_units(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the row has nothing but units, and one of them stands over numbers."""
    units = {at: cell.strip() for at, cell in enumerate(cells) if cell.strip(" -")}
    if not all(map(_UNIT.fullmatch, units.values())) or any(map(is_number, units.values())):
        return False
    columns = ([row[at] for row in below if at < len(row) and row[at].strip()] for at in units)
    return any(column and all(map(is_number, column)) for column in columns)


def is_sum_formula(cell: str) -> bool:
    return bool(_SUM_DOWN.fullmatch(cell))


def could_be_total(cells: Sequence[str]) -> bool:
    """Whether the row has numbers, and no words but a label such as "Total", with any units and counts."""
    words = [cell.strip() for cell in cells if cell.strip(" -") and not is_number(cell)]
    if any(map(TOTAL.match, words)):
        words = [word for word in words if TOTAL.match(word) or not (_UNIT.fullmatch(word) or _COUNT.fullmatch(word))]
    return len(words) <= 1 and all(map(TOTAL.match, words)) and any(map(is_number, cells))


def find_totals(rows: Iterable[tuple[int, list[str]]], candidates: set[int]) -> list[int]:
    """Those candidates whose numbers sum the rows above: all of them, or all since the last total.

    A review such as "Total waste" can have the sum of a few ratings by chance, so one total must be beyond doubt.
    """
    overall: defaultdict[int, _Column] = defaultdict(_Column)
    section: defaultdict[int, _Column] = defaultdict(_Column)
    found, is_sure, ends_with_one = list[int](), False, False
    for line, cells in rows:
        numbers = {at: number for at, cell in enumerate(cells) if (number := _readings(cell))}
        fewest, ends_with_one = 1 if filled(cells) - len(numbers) == 1 else 2, False
        if line in candidates and (sums := [it for it in (overall, section) if _add_up(numbers, it, fewest)]):
            summed = max(it[at].count for it in sums for at in numbers)
            is_bare = all(_BARE_TOTAL.fullmatch(cell.strip()) for cell in cells if TOTAL.match(cell.strip()))
            is_sure |= summed >= (2 if is_bare else MANY_ROWS)
            ends_with_one = is_bare or summed >= 2
            section.clear()
            found.append(line)
            continue
        for at, number in numbers.items():
            overall[at].add(number)
            section[at].add(number)
    return found if is_sure or ends_with_one else []


class _Column:
    """Sums a column twice, since 1.234 can be a fraction or a thousand."""

    def __init__(self) -> None:
        self.sums, self.count, self.last, self.counts_up = [0.0, 0.0], 0, 0.0, True

    def add(self, number: list[float]) -> None:
        self.counts_up &= not self.count or number[0] == self.last + 1
        self.sums = [total + it for total, it in zip(self.sums, number, strict=True)]
        self.count, self.last = self.count + 1, number[0]

    def gives(self, number: list[float], divisor: int = 1) -> bool:
        return any(abs(total / divisor - it) < 0.0151 for total, it in zip(self.sums, number, strict=True))

    def is_summed_by(self, number: list[float]) -> bool:
        is_next_id = self.counts_up and number[0] == self.last + 1  # 3 follows 1 and 2, and is their sum.
        return any(number) and self.gives(number) and not is_next_id


def _add_up(numbers: dict[int, list[float]], columns: dict[int, _Column], fewest_rows: int) -> bool:
    """Two of the numbers must be sums, or else one, with each of the others a mean or a count."""
    if not all(at in columns and columns[at].count >= fewest_rows for at in numbers):
        return False
    pairs = [(columns[at], number) for at, number in numbers.items()]
    others = [(column, number) for column, number in pairs if not column.is_summed_by(number)]
    explained = all(column.gives(number, column.count) or number[0] == column.count for column, number in others)
    return len(pairs) - len(others) >= (1 if explained else 2)


def _readings(cell: str) -> list[float] | None:
    """The cell's value with a decimal point, and with a decimal comma."""
    if len(cell) >= 50 or not (found := _NUMBER.fullmatch(cell.strip())):
        return None
    sign, digits = -1 if found[1] or found[2] else 1, re.sub(r"['\s]", "", found[3])
    spellings = (digits.replace(",", ""), digits.replace(".", "").replace(",", "."))
    return [sign * float(it) if it.count(".") <= 1 else float("nan") for it in spellings]
