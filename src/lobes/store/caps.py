"""Spending caps: what a scope has spent, and what its running turns hold."""

from decimal import Decimal

from ..core.cost import ZERO
from . import spend
from .claims import is_held
from .spend import Account
from .tx import Tx

_TURN = "agent = ? AND scope = ? AND session = ? AND turn = ?"


def put(tx: Tx, turn: Account, dollars: Decimal | None) -> None:
    """Set or lift a turn's cap, and drop those of turns that can no longer run."""
    tx.run("DELETE FROM caps WHERE agent = ? AND scope = ? AND session = ? AND turn < ?", *turn[2:5], turn.turn - 1)
    if dollars is None:
        tx.run(f"DELETE FROM caps WHERE {_TURN}", *turn[2:])
    else:
        upsert = "ON CONFLICT (agent, scope, session, turn) DO UPDATE SET dollars = excluded.dollars"
        tx.run(f"INSERT INTO caps VALUES (?, ?, ?, ?, ?, '0', '') {upsert}", *turn[2:], str(dollars))


def find(tx: Tx, turn: Account) -> Decimal | None:
    dollars = tx.value(f"SELECT dollars FROM caps WHERE {_TURN}", *turn[2:])
    return None if dollars is None else Decimal(dollars)


def hold(tx: Tx, turn: Account, spent: Decimal, held: Decimal) -> None:
    tx.run(f"UPDATE caps SET spent = ?, held = ? WHERE {_TURN}", str(spent), str(held or ""), *turn[2:])


def of_others(tx: Tx, turn: Account) -> tuple[Decimal, Decimal]:
    """What the scope's other turns have spent, erased ones included, and what they hold."""
    query = "SELECT session, turn, spent, held FROM caps WHERE agent = ? AND scope = ? AND held != ''"
    running = {
        (session, number): (Decimal(spent), Decimal(held))
        for session, number, spent, held in tx.all(query, turn.agent, turn.scope)
        if session != turn.session and is_held(tx, "session", turn.agent, turn.scope, session)
    }
    stored = spend.of_scope(tx, turn.agent, turn.scope, without={*running, (turn.session, turn.turn)}).at_most
    return sum((it[0] for it in running.values()), stored), sum((it[1] for it in running.values()), ZERO)
