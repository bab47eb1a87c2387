"""The sessions of a session's children. They lie under its id, and its claim is theirs."""

from . import sessions
from .sessions import Head
from .tx import Tx


def under(tx: Tx, root: int, path: str = "") -> dict[str, Head]:
    """The session's children and theirs, by path; with `path`, only that child and those under it."""
    first = sessions.child_key(root, path)
    query = "SELECT name FROM sessions WHERE agent = '' AND scope = '' AND name >= ? AND name < ?"
    names = [name for (name,) in tx.all(query, first.name, first.name + "~")]
    heads = (sessions.find(tx, first._replace(name=name)) for name in names)
    return {head.name.partition("/")[2]: head for head in heads if head}
