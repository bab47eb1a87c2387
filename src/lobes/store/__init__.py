"""What outlives a call, in SQLite or PostgreSQL, with each piece of logic written once for both.

    store = need_store(open_store(spec), "a named session")
    rows = await store.read(lambda tx: tx.all("SELECT seq, entry FROM entries WHERE session = ?", session))

Work
    `work(tx)` is a plain function that runs on another thread, in one transaction; raising rolls it back. It may run
    more than once, so it changes nothing but the database: act on what it returns, or use `tx.on_commit`. It never
    catches a database error (use ON CONFLICT). Encode before and decode after, since other writes wait for it.
    A `write` that returns has committed; one that raises `CancelledError` has written nothing (record what has
    already happened with `shield=True`). A read sees one snapshot. On PostgreSQL writes run side by side, so one that
    decides on what it reads first takes `tx.locked`, `tx.lock` or a claim's `check`. Each result that is waited for
    costs a round trip there; `send`, `many`, `lock` and `check` wait for none. After an erase, call `store.purge()`.

Adding a table
    Put it in `formats/2/<use>.sql`, and its queries in `<use>.py`. Files apply in order of name; declare no foreign
    keys. What SQL cannot convert is a step in `migrations.py`. Once a format is released its folder is frozen, and
    changes go in the next. `copy` finds tables by itself.

Portable SQL
    Types are INTEGER (64 bits; also booleans, and times from `tx.now`), REAL, TEXT (compared by bytes) and BLOB.
    `id INTEGER PRIMARY KEY` numbers itself (read it with RETURNING; add AUTOINCREMENT if no id may come twice), and
    WITHOUT ROWID is allowed. TEXT holds only our own words and what `keys.check_key` passed; all else that a user or
    a model wrote is a BLOB, which comes back exactly. Money is the text of a Decimal. Placeholders are `?`, and no
    `?` stands in a literal. Both sides have ON CONFLICT (qualify the old value: `n = t.n + 1`), RETURNING, row values
    and partial indexes. Avoid `? IS NULL`, `IS ?`, LIKE, rowid, two-argument max, the order of NULLs, selecting what
    is not grouped, and extensions: a search index is a table of terms.

Testing
    The `store` fixture is a spec for each backend in turn; `pytest -m cluster` runs the PostgreSQL half.
"""

from .claims import Claim, ClaimLostError, is_held, revoke
from .engine import Store, StoreSpec, need_store, open_store
from .keys import NO_SCOPE, check_key, scope_key
from .tx import Row, Tx

__all__ = [
    "NO_SCOPE",
    "Claim",
    "ClaimLostError",
    "Row",
    "Store",
    "StoreSpec",
    "Tx",
    "check_key",
    "is_held",
    "need_store",
    "open_store",
    "revoke",
    "scope_key",
]
