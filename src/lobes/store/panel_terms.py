"""The index that finds a panel's decisions by the words of their items and rulings.

It is filled many decisions at a time, which costs far less than one by one. A search first brings it up to date.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .._util.jsonio import decode
from ..errors import StoreError
from .checksum import verified
from .tx import Tx, Value
from .words import spans_of, terms_of

MAX_TEXT_CHARS = 100_000
"""So much of an item, and of each ruling, is indexed."""
ITEMS_PER_STEP = 500
BYTES_PER_STEP = 2**21

_ONE = "SELECT number, item, trail FROM panel_items WHERE panel = ?"


def is_behind(tx: Tx, panel: str) -> bool:
    return bool(tx.one("SELECT 1 FROM panels WHERE panel = ? AND indexed < clock", panel))


def advance(tx: Tx, panel: str, limit: int | None = None) -> bool:
    """Index up to `limit` of the items that have changed. Returns whether more is left."""
    if not (marks := tx.locked("SELECT indexed, clock FROM panels WHERE panel = ?", panel)):
        return False
    (start, clock), size, limit = marks, 0, limit or ITEMS_PER_STEP
    sizes = "SELECT changed, length(item) + length(trail) FROM panel_items WHERE panel = ? AND changed > ?"
    changes = tx.all(sizes + " ORDER BY changed LIMIT ?", panel, start, limit)
    end = changes[-1][0] if len(changes) == limit else clock
    for changed, length in changes:
        if (size := size + length) > BYTES_PER_STEP:
            end = changed
            break
    rows: list[tuple[str, str, int]] = []
    for number, item, trail in tx.all(_ONE + " AND changed > ? AND changed <= ?", panel, start, end):
        with suppress(StoreError):  # A damaged item must not hide the others.
            rows += [(panel, term, number) for term in _item_terms(item, trail)]
    tx.many("INSERT INTO panel_terms VALUES (?, ?, ?) ON CONFLICT DO NOTHING", sorted(rows))
    tx.run("UPDATE panels SET indexed = ? WHERE panel = ?", end, panel)
    return bool(end < clock)


def remove(tx: Tx, panel: str, id: str) -> None:
    """Call it while the item is still there."""
    for number, item, trail in tx.all(_ONE + " AND id = ? AND number > 0", panel, id):
        delete = "DELETE FROM panel_terms WHERE panel = ? AND number = ?"
        try:
            tx.many(delete + " AND term = ?", [(panel, number, term) for term in _item_terms(item, trail)])
        except StoreError:  # It is damaged, so its terms have to be searched for.
            tx.run(delete, panel, number)


def matching(panel: str, query: str) -> tuple[str, list[Value]]:
    """The condition on `panel_items` that each word is there, or one that begins with it, and its arguments."""
    if not (spans := spans_of(query[:MAX_TEXT_CHARS])):
        return "1 = 0", []
    select = "SELECT number FROM panel_terms WHERE panel = ? AND term BETWEEN ? AND ?"
    return f"number IN ({' INTERSECT '.join([select] * len(spans))})", [it for span in spans for it in (panel, *span)]


def _item_terms(item: bytes, trail: bytes) -> set[str]:
    """Never the votes: whoever rules on an audit must not be able to find them out."""
    data, rulings = decode(verified(item, "an item")), decode(verified(trail, "an item"))["rulings"]
    parts = ([data["id"], data], *([it["position"], it["by"], it["note"]] for it in rulings))
    return {term for part in parts for term in terms_of(" ".join(_texts(part))[:MAX_TEXT_CHARS])}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [] if value.get("type") == "base64" else list(value.values())  # A document's bytes are no words.
    if isinstance(value, list):
        for inner in value:
            yield from _texts(inner)
    elif value is not None:
        yield str(value)
