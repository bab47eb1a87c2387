"""The format version. Format N is what the folders `formats/1` to `formats/N` build, in order."""

from pathlib import Path

from ..errors import StoreError
from .holders import LEASE_SECONDS, Process, is_live
from .tx import Connection

FORMAT = 2
FOLDER = Path(__file__).with_name("formats")


def version(db: Connection, name: str) -> int:
    """0 for an empty database. Refuses, without writing, one that this release must not touch."""
    tables = db.tables()
    if not tables:
        return 0
    if "lobes_format" not in tables:
        raise StoreError(f"{name} is another program's database, and was left as it is: give lobes one of its own")
    found = db.value("SELECT version FROM lobes_format")
    if not isinstance(found, int):
        raise StoreError(f"the store {name} is damaged: it has no format version")
    if found > FORMAT:
        raise StoreError(f"the store {name} has format {found}, and this lobes reads up to {FORMAT}: upgrade lobes")
    return found


def read_version(db: Connection, name: str) -> int:
    """`version`, in a transaction of its own."""
    db.begin(write=False)
    found = version(db, name)
    db.commit()
    return found


def upgrade(db: Connection, name: str) -> int:
    """Bring the database to the current format, in one transaction. Returns the format that it had."""
    if (found := read_version(db, name)) == FORMAT:
        return found
    db.begin_migration()
    found = version(db, name)
    if 0 < found < FORMAT:
        _refuse_if_in_use(db, name)
    migrate(db, found, FORMAT)
    if 0 < found < FORMAT:
        db.shut_out_older(FORMAT)
    db.commit()
    return found


def migrate(db: Connection, start: int, end: int) -> None:
    """Apply each format after `start`, up to `end`, in the caller's transaction."""
    for number in range(start + 1, end + 1):
        for script in sorted((FOLDER / str(number)).glob("*.sql")):
            db.define(script.read_text(encoding="utf-8"))
        if start:  # A new store has no rows to convert.
            from .migrations import STEPS

            for step in STEPS.get(number, ()):
                step(db)
        db.run("UPDATE lobes_format SET version = ?", number)


def _refuse_if_in_use(db: Connection, name: str) -> None:
    for machine, pid, expires in db.all("SELECT machine, pid, max(expires) FROM claims GROUP BY machine, pid"):
        if is_live(db, Process(machine, pid, 0), expires, LEASE_SECONDS):
            raise StoreError(
                f"the store {name} has to be upgraded to format {FORMAT}, but an older lobes (process {pid}) "
                "is at work in it: stop that, or let it finish, and try again",
                retryable=True,
            )
    db.run("DELETE FROM claims")
