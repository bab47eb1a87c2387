"""A capped scope's spend as one sum, so that checking its cap does not read its whole past.

A scope's rows of `scope_totals` add up to its rows of `spend` that are marked `in_scope_total`. Only checking a cap
folds rows in, so a scope without one has none.
"""

from collections.abc import Collection, Iterable
from decimal import Decimal

from .totals import EXACT, add, add_stored, encode
from .tx import Tx

FEWEST_TO_FOLD, MOST_TO_FOLD = 32, 20_000

_SCOPE = "agent = ? AND scope = ?"
_UNFOLDED = f"{_SCOPE} AND in_scope_total = 0 AND scope != ''"
_TURN = f"job = '' AND panel = '' AND {_SCOPE} AND session = ? AND turn = ?"
_INSERT = "INSERT INTO scope_totals VALUES (?, ?, ?)"


def lock(tx: Tx, agent: str, scope: str) -> None:
    """Take it before folding or forgetting, and before anything else of the scope's."""
    tx.lock("cap", agent, scope)


def read(tx: Tx, agent: str, scope: str, without: Collection[tuple[str, int]]) -> list[Decimal] | None:
    """The figures, less those of some pairs of a session and a turn. One statement sees a write whole or not at all."""
    queries = [
        f"SELECT 1, figures FROM scope_totals WHERE {_SCOPE}",
        f"SELECT 1, figures FROM spend WHERE {_UNFOLDED}",
        *[f"SELECT -1, figures FROM spend WHERE {_TURN}"] * len(without),
    ]
    names = [agent, scope, agent, scope, *(name for turn in without for name in (agent, scope, *turn))]
    rows = tx.all(" UNION ALL ".join(queries), *names)
    sums = [
        [EXACT.multiply(sign, number) for number in add_stored(some)]
        for sign in (1, -1)
        if (some := [figures for its_sign, figures in rows if its_sign == sign])
    ]
    return add(sums) if sums else None


def is_behind(tx: Tx, agent: str, scope: str) -> bool:
    return bool(tx.one(f"SELECT 1 FROM spend WHERE {_UNFOLDED} LIMIT 1 OFFSET {FEWEST_TO_FOLD}", agent, scope))


def catch_up(tx: Tx, agent: str, scope: str) -> None:
    """Take the lock, and fold a batch of rows if enough are waiting."""
    lock(tx, agent, scope)
    if is_behind(tx, agent, scope):
        mark = f"UPDATE spend SET in_scope_total = 1 WHERE {tx.some_unlocked('spend', _UNFOLDED, MOST_TO_FOLD)}"
        rows = tx.all(mark + " RETURNING figures", agent, scope)
        if rows := rows + tx.all(f"DELETE FROM scope_totals WHERE {_SCOPE} RETURNING figures", agent, scope):
            tx.run(_INSERT, agent, scope, encode(add_stored([figures for (figures,) in rows])))


def take_out(tx: Tx, agent: str, scope: str, numbers: Iterable[Decimal]) -> None:
    """Call this for a marked row of `spend` that is deleted."""
    tx.run(_INSERT, agent, scope, encode(map(EXACT.minus, numbers)))


def forget(tx: Tx, agent: str, scope: str) -> None:
    tx.run(f"DELETE FROM scope_totals WHERE {_SCOPE}", agent, scope)
