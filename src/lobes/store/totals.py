"""Spend summed over scopes, sessions and turns, so that a report reads a few rows for each day.

`spend_totals` is the sum of the rows of `spend` that are marked `totalled`. Rows are added to it in batches, which
keeps it off the path of most requests, and a report adds the few that are not in it yet.
"""

from collections.abc import Iterable, Sequence
from decimal import MAX_PREC, Context, Decimal, localcontext

from ..errors import StoreError
from .checksum import checksummed, verified
from .tx import Row, Tx

EXACT = Context(prec=MAX_PREC)
NAMES = ("job", "panel", "agent", "day", "model")
UNTOTALLED = "totalled = 0 AND nested = 0"
FEWEST_TO_FOLD, MOST_TO_FOLD = 256, 512

_INSERT = f"INSERT INTO spend_totals ({', '.join(NAMES)}, figures) VALUES (?, ?, ?, ?, ?, ?)"
_SAME_NAMES = " AND ".join(f"{name} = ?" for name in NAMES)


def encode(numbers: Iterable[Decimal | int]) -> bytes:
    return checksummed(" ".join(map(str, numbers)).encode())


def parse(stored: bytes) -> list[Decimal]:
    return list(map(Decimal, verified(stored, "a record of spend").decode().split()))


def add(rows: Iterable[Sequence[Decimal | int]]) -> list[Decimal]:
    with localcontext(EXACT):
        return [Decimal(sum(column)) for column in zip(*rows, strict=True)]


def add_stored(rows: Sequence[bytes]) -> list[Decimal]:
    """Like `add` of each row parsed, and quicker: it goes by columns, and most figures are 0."""
    words = b" ".join([verified(row, "a record of spend") for row in rows]).decode().split()
    width = len(words) // len(rows)
    with localcontext(EXACT):
        return [Decimal(sum([Decimal(word) for word in words[i::width] if word != "0"])) for i in range(width)]


def take_out(tx: Tx, names: Row, numbers: Iterable[Decimal]) -> None:
    """Call this for a totalled row of `spend` that is deleted."""
    tx.run(_INSERT, *names, encode(map(EXACT.minus, numbers)))


def catch_up(tx: Tx) -> None:
    """Fold a batch of rows, if enough are waiting."""
    if tx.one(f"SELECT 1 FROM spend WHERE {UNTOTALLED} LIMIT 1 OFFSET {FEWEST_TO_FOLD}"):
        fold(tx, MOST_TO_FOLD)


def fold(tx: Tx, limit: int) -> int:
    """Add up to `limit` rows to the totals. Returns how many there were."""
    mark = f"UPDATE spend SET totalled = 1 WHERE {tx.some_unlocked('spend', UNTOTALLED, limit)}"
    rows = tx.all(f"{mark} RETURNING {', '.join(NAMES)}, figures")
    groups: dict[Row, list[bytes]] = {}
    for row in rows:
        groups.setdefault(row[:-1], []).append(row[-1])
    delete = f"DELETE FROM spend_totals WHERE {tx.some_unlocked('spend_totals', _SAME_NAMES, limit)} RETURNING figures"
    for names, group in groups.items():
        group += [stored for (stored,) in tx.all(delete, *names)]
        try:
            summed = encode(add_stored(group))
        except StoreError:  # The total is as damaged as its part, and only a report on that day need fail.
            summed = b""
        tx.run(_INSERT, *names, summed)
    return len(rows)
