"""What was spent, and on whose account. Charges are summed as they are written, so a huge job keeps a few rows."""

import itertools
import time
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from functools import reduce
from operator import itemgetter
from typing import NamedTuple

from ..core.cost import NO_COST, NO_USAGE, ZERO, Charge, Cost, Posting, Usage
from . import scope_totals, totals
from .totals import EXACT, add, encode, parse
from .tx import Row, Tx

POSTS_PER_CATCH_UP = 64

_ACCOUNT = "job = ? AND panel = ? AND agent = ? AND scope = ? AND session = ? AND turn = ?"
_DELETE = (
    f"DELETE FROM spend WHERE {_ACCOUNT} AND day = ? AND model = ? AND nested = ? "
    "RETURNING figures, totalled, in_scope_total"
)
_INSERT = (
    "INSERT INTO spend (job, panel, agent, scope, session, turn, day, model, nested, figures) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
)
_posts = itertools.count()


class Account(NamedTuple):
    """Who pays: `Account(job=name)`, `Account(panel=name)`, or an agent's turn. Names are checked keys, or empty."""

    job: str = ""
    panel: str = ""
    agent: str = ""
    scope: str = ""
    session: str = ""
    turn: int = 0


def record(tx: Tx, account: Account, charges: Iterable[Charge]) -> None:
    post(tx, account, map(Posting, charges))


def post(tx: Tx, account: Account, postings: Iterable[Posting], is_new: bool = False) -> None:
    """Apply postings in the caller's transaction. Many at once cost little more than one.

    An account that `is_new` has no rows to sum them with.
    """
    by_row: dict[tuple[str, str, int], list[Sequence[Decimal | int]]] = {}
    for charge, day, sign, nested in postings:
        numbers = figures(charge) if sign > 0 else [EXACT.minus(number) for number in figures(charge)]
        model = charge.model if charge.model.isprintable() else ascii(charge.model)
        day = day or time.strftime("%Y-%m-%d", time.gmtime(tx.now // 1000))
        by_row.setdefault((day, model, int(nested)), []).append(numbers)
    for (day, model, inner), rows in sorted(by_row.items()):
        # This needs no lock: a write that loses the race for the row deletes nothing, and adds a row of its own.
        for stored, totalled, in_scope_total in () if is_new else tx.all(_DELETE, *account, day, model, inner):
            rows.append(before := parse(stored))
            if totalled:
                totals.take_out(tx, (account.job, account.panel, account.agent, day, model), before)
            if in_scope_total:
                scope_totals.take_out(tx, account.agent, account.scope, before)
        summed = add(rows) if len(rows) > 1 else rows[0]
        if any(summed):
            tx.send(_INSERT, *account, day, model, inner, encode(summed))
    if by_row and next(_posts) % POSTS_PER_CATCH_UP == 0:
        totals.catch_up(tx)


def charges(tx: Tx, account: Account) -> list[Charge]:
    """What the account has spent, summed by model."""
    return _by_model(tx.all(f"SELECT model, figures FROM spend WHERE {_ACCOUNT}", *account))


def _by_model(rows: Iterable[Row]) -> list[Charge]:
    """A reservation and its reversal may be in different rows, so only their sum has a meaning."""
    numbers: dict[str, list[list[Decimal]]] = {}
    for model, text in rows:
        numbers.setdefault(model, []).append(parse(text))
    return [charge_of(model, add(some) if len(some) > 1 else some[0]) for model, some in sorted(numbers.items())]


def spent(tx: Tx, account: Account) -> Decimal:
    """What a budget counts against the account."""
    return reduce(EXACT.add, (charge.at_most for charge in charges(tx, account)), ZERO)


def of_scope(tx: Tx, agent: str, scope: str, without: Collection[tuple[str, int]] = ()) -> Charge:
    """All that a scope has spent, `without` some pairs of a session and a turn. Erased sessions count."""
    numbers = scope_totals.read(tx, agent, scope, without)
    return charge_of("", numbers) if numbers else Charge("", NO_USAGE, NO_COST, ZERO, ZERO, ZERO)


def session_charges(tx: Tx, agent: str, scope: str, session: str, since: int = 0) -> dict[int, list[Charge]]:
    """The charges of each turn, from the turn `since` on."""
    query = "SELECT turn, model, figures FROM spend WHERE job = '' AND panel = '' AND agent = ? AND scope = ?"
    rows = tx.all(query + " AND session = ? AND turn >= ? ORDER BY turn", agent, scope, session, since)
    return {turn: _by_model(row[1:] for row in some) for turn, some in itertools.groupby(rows, itemgetter(0))}


def forget_session(tx: Tx, agent: str, scope: str, session: str) -> None:
    """Keep the amounts and drop the name. So do the next two."""
    update = "UPDATE spend SET session = '', turn = 0 WHERE job = '' AND panel = '' AND agent = ? AND scope = ?"
    tx.run(update + " AND session = ?", agent, scope, session)


def forget_scope(tx: Tx, agent: str, scope: str) -> None:
    update = "UPDATE spend SET scope = '', session = '', turn = 0, in_scope_total = 0 WHERE job = '' AND panel = ''"
    tx.run(update + " AND agent = ? AND scope = ?", agent, scope)
    scope_totals.forget(tx, agent, scope)


def forget_job(tx: Tx, job: str) -> None:
    tx.run("UPDATE spend SET job = '' WHERE job = ?", job)
    tx.run("UPDATE spend_totals SET job = '' WHERE job = ?", job)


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
    cost = Cost(input, output, cache_read, cache_write, tools, complete=incomplete <= 0)
    return Charge(model, Usage(*map(int, numbers[:7])), cost, *rest)
