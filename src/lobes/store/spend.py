"""What was spent, and on whose account. Charges are summed as they are written, so a huge job keeps a few rows."""

import time
from collections.abc import Iterable, Sequence
from decimal import MAX_PREC, Context, Decimal, localcontext
from functools import reduce
from typing import NamedTuple

from ..cost import ZERO, Charge, Cost, Usage
from .seal import sealed, unsealed
from .tx import Tx

EXACT = Context(prec=MAX_PREC)

_ACCOUNT = "job = ? AND panel = ? AND agent = ? AND scope = ? AND session = ? AND turn = ?"


class Account(NamedTuple):
    """Who pays: `Account(job=name)`, `Account(panel=name)`, or an agent's turn. Names are checked keys, or empty."""

    job: str = ""
    panel: str = ""
    agent: str = ""
    scope: str = ""
    session: str = ""
    turn: int = 0


def record(tx: Tx, account: Account, charges: Iterable[Charge]) -> None:
    """Add charges in the caller's transaction. Many at once cost little more than one."""
    by_model: dict[str, list[Sequence[Decimal | int]]] = {}
    for charge in charges:
        by_model.setdefault(charge.model, []).append(figures(charge))
    day = time.strftime("%Y-%m-%d", time.gmtime(tx.now // 1000))
    for model, rows in sorted(by_model.items()):
        key = (*account, day, model if model.isprintable() else ascii(model))
        # This needs no lock: a write that loses the race for the row deletes nothing, and adds a row of its own.
        before = tx.all(f"DELETE FROM spend WHERE {_ACCOUNT} AND day = ? AND model = ? RETURNING figures", *key)
        summed = " ".join(map(str, add([*rows, *(parse(text) for (text,) in before)])))
        tx.run("INSERT INTO spend VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *key, sealed(summed.encode()))


def charges(tx: Tx, account: Account) -> list[Charge]:
    """What the account has spent, summed by model and day."""
    rows = tx.all(f"SELECT model, figures FROM spend WHERE {_ACCOUNT} ORDER BY day, model", *account)
    return [charge_of(model, parse(text)) for model, text in rows]


def spent(tx: Tx, account: Account) -> Decimal:
    """What a budget counts against the account."""
    return reduce(EXACT.add, (charge.at_most for charge in charges(tx, account)), ZERO)


def session_charges(tx: Tx, agent: str, scope: str, session: str) -> dict[int, list[Charge]]:
    """The charges of each turn."""
    query = "SELECT turn, model, figures FROM spend WHERE job = '' AND panel = '' AND agent = ? AND scope = ?"
    turns: dict[int, list[Charge]] = {}
    for turn, model, text in tx.all(query + " AND session = ? ORDER BY turn, day, model", agent, scope, session):
        turns.setdefault(turn, []).append(charge_of(model, parse(text)))
    return turns


def forget_session(tx: Tx, agent: str, scope: str, session: str) -> None:
    """Keep the amounts and drop the name. So do the next two."""
    update = "UPDATE spend SET session = '', turn = 0 WHERE job = '' AND panel = '' AND agent = ? AND scope = ?"
    tx.run(update + " AND session = ?", agent, scope, session)


def forget_scope(tx: Tx, agent: str, scope: str) -> None:
    update = "UPDATE spend SET scope = '', session = '', turn = 0 WHERE job = '' AND panel = '' AND agent = ?"
    tx.run(update + " AND scope = ?", agent, scope)


def forget_job(tx: Tx, job: str) -> None:
    tx.run("UPDATE spend SET job = '' WHERE job = ?", job)


def figures(charge: Charge) -> tuple[Decimal | int, ...]:
    """A charge as numbers that add up. Their order is part of the store's format."""
    usage = charge.usage
    return (
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_5m_tokens,
        usage.cache_write_1h_tokens,
        usage.web_searches,
        usage.requests,
        *charge.cost.parts,
        int(not charge.cost.complete),
        charge.at_most,
        charge.cache_saved,
        charge.batch_saved,
    )


def charge_of(model: str, numbers: Sequence[Decimal]) -> Charge:
    input, output, cache_read, cache_write, tools, incomplete, *rest = numbers[7:]
    cost = Cost(input, output, cache_read, cache_write, tools, complete=not incomplete)
    return Charge(model, Usage(*map(int, numbers[:7])), cost, *rest)


def parse(stored: bytes) -> list[Decimal]:
    return list(map(Decimal, unsealed(stored, "a record of spend").decode().split()))


def add(rows: Iterable[Sequence[Decimal | int]]) -> list[Decimal]:
    with localcontext(EXACT):
        return [Decimal(sum(column)) for column in zip(*rows, strict=True)]
