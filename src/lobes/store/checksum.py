"""A checksum on each stored record. SQLite notices a broken page, but not a changed byte inside a value."""

from zlib import crc32

from ..errors import StoreError

_LENGTH = 9


def checksummed(record: bytes, position: int = 0) -> bytes:
    """A record with a `position` is whole only there, so that a gap in a sequence shows."""
    return b"%b %08x" % (record, crc32(record, position))


def verified(stored: object, what: str, position: int = 0) -> bytes:
    if isinstance(stored, bytes) and stored[-_LENGTH:] == b" %08x" % crc32(record := stored[:-_LENGTH], position):
        return record
    raise StoreError(f"{what} is damaged in the store: restore a backup, or erase it")
