"""The format version. Format N is what the folders `formats/1` to `formats/N` build, in order."""

from pathlib import Path

from ..errors import StoreError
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


def is_current(db: Connection, name: str) -> bool:
    db.begin(write=False)
    found = version(db, name)
    db.commit()
    return found == FORMAT


def migrate(db: Connection, name: str) -> None:
    """Call this in a write that excludes other migrations."""
    for number in range(version(db, name) + 1, FORMAT + 1):
        for script in sorted((FOLDER / str(number)).glob("*.sql")):
            db.define(script.read_text(encoding="utf-8"))
        db.run("UPDATE lobes_format SET version = ?", number)
