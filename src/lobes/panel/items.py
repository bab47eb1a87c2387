"""Items and positions, checked."""

import base64
import json
import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._util.files import check_size
from .._util.jsonio import Json, decode, encode
from ..documents import Document
from ..errors import ConfigError
from ..store import check_key

DEFAULT_POSITIONS = ("approve", "reject")
MAX_POSITIONS = 500
MAX_ITEM_BYTES = 8 * 2**20
DOCUMENT = "$document"
"""In an item's JSON, a `Document` is an object with only this key, which holds its content blocks."""

_DOCUMENT_KEY = f'"{DOCUMENT}":'.encode()


def names(values: Iterable[str], what: str) -> tuple[str, ...]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ConfigError(f"{what} must be a list of strings, not {type(values).__name__}")
    listed = tuple(check_key(value, f"name in {what}") for value in values)
    return tuple(sorted(listed)) if isinstance(values, set | frozenset) else listed


def check_positions(positions: Iterable[str]) -> tuple[str, ...]:
    listed = names(positions, "positions")
    if not 2 <= len(listed) <= MAX_POSITIONS:
        raise ConfigError(f"there must be from 2 to {MAX_POSITIONS} positions, not {len(listed)}")
    if len(set(map(_plain, listed))) < len(listed):
        raise ConfigError(f"two positions are the same, but for letter case or spaces: {list(listed)}")
    return listed


def spelled(name: object, known: Sequence[str]) -> str | None:
    """The known position or category that this is, whatever its letter case."""
    if not isinstance(name, str):
        return None
    plain = _plain(name)
    return next((it for it in known if _plain(it) == plain), None)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def item_id(id: object) -> str:
    return check_key(label(id), "item's id")


def label(value: object) -> object:
    """A whole number as text, and NaN as blank. A data frame makes floats of a column in which a cell is empty."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(int(value)) if value.is_integer() and abs(value) < 2**53 else value
    return str(value) if type(value) is int else value


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    category: str
    positions: tuple[str, ...]
    encoded: bytes

    @classmethod
    def of(cls, item: Mapping[str, Any], positions: tuple[str, ...], categories: Sequence[str] = ()) -> "Item":
        if not isinstance(item, Mapping):
            raise ConfigError(f"an item is a JSON object with an id, not {type(item).__name__}")
        if item.get("id") is None:
            raise ConfigError('the item has no "id"')
        id, documents = item_id(item["id"]), list[Document]()
        try:
            encoded = encode(packed(dict(item), documents))
            check_size(len(encoded), MAX_ITEM_BYTES, f"item {id!r}")
            decode(encoded)
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigError(f"item {id!r} is not JSON data: {error}") from None
        if encoded.count(_DOCUMENT_KEY) > len(documents):  # Or whoever sends an item could name any uploaded file.
            raise ConfigError(f'item {id!r} has the key "{DOCUMENT}", which is reserved: use a lobes.Document')
        return cls._described(id, item, encoded, positions, categories)

    @classmethod
    def stored(cls, encoded: bytes, positions: tuple[str, ...], categories: Sequence[str]) -> "Item":
        data = decode(encoded)
        return cls._described(item_id(data["id"]), data, encoded, positions, categories)

    @classmethod
    def _described(
        cls, id: str, item: Mapping[str, Any], encoded: bytes, positions: tuple[str, ...], categories: Sequence[str]
    ) -> "Item":
        category, own = label(item.get("category")), item.get("positions")
        category = "" if category in (None, "") else check_key(category, f"category of item {id!r}")
        positions = positions if own is None else check_positions(own)
        return cls(id, spelled(category, categories) or category, positions, encoded)

    def data(self) -> Json:
        """A copy, so that no reviewer can change what another sees."""
        data: Json = decode(self.encoded)
        return unpacked(data) if _DOCUMENT_KEY in self.encoded else data

    def is_same(self, encoded: bytes) -> bool:
        return encoded == self.encoded or not self.differences(encoded)

    def differences(self, encoded: bytes) -> list[str]:
        """The fields in which another item with this id differs, whatever the order of keys."""
        own, other = canonical(self.encoded), canonical(encoded)
        return [field for field in own | other if own.get(field) != other.get(field)]


class StoredDocument(Document):
    """A `Document` as it was read when its item was first given."""

    __slots__ = ("_blocks",)
    _blocks: bytes

    def __init__(self, blocks: list[Json]) -> None:
        first, source = blocks[0], blocks[0].get("source", {})
        details: Json = {"title": first.get("title"), "cite": "citations" in first}
        if source.get("type") == "base64":
            super().__init__(base64.b64decode(source["data"]), **details)
        elif "data" in source:
            super().__init__(text=source["data"], url=first.get("context"), **details)
        else:
            file_id = (source or first).get("file_id")
            super().__init__(url=source.get("url"), file_id=file_id, container=not source, **details)
        object.__setattr__(self, "_blocks", encode(blocks))

    def blocks(self, notice: object = None) -> list[Json]:
        blocks: list[Json] = decode(self._blocks)
        return blocks


def packed(data: Json, found: list[Document] | None = None) -> Json:
    """An item as JSON. Its documents are added to `found`."""
    return _replacing(data, [] if found is None else found, lambda it, number: {DOCUMENT: it.blocks()})


def abridged(data: Json, found: list[Document] | None = None) -> Json:
    """An item with a short reference in the place of each document. Those are added to `found`."""

    def reference(document: Document, number: int) -> str:
        return f"[attachment {number}: {document.title}]" if document.title else f"[attachment {number}]"

    return _replacing(data, [] if found is None else found, reference)


def _replacing(data: Json, found: list[Document], stand_in: Callable[[Document, int], Any]) -> Json:
    def replaced(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: replaced(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [replaced(inner) for inner in value]
        if isinstance(value, Document):
            found.append(value)
            return stand_in(value, len(found))
        return value

    return {key: replaced(value) for key, value in data.items()}


def unpacked(data: Json) -> Json:
    """The reverse of `packed`."""
    return {key: _unpacked(value) for key, value in data.items()}


def _unpacked(value: Any) -> Any:
    match value:
        case {"$document": [{"type": "document" | "image" | "container_upload"}, *_] as blocks}:
            return StoredDocument(list(blocks))
        case dict():
            return unpacked(value)
        case list():
            return [_unpacked(inner) for inner in value]
    return value


def canonical(encoded: bytes) -> dict[str, str]:
    """Each field but the id, which may be given as 7 or as "7"."""
    return {key: json.dumps(value, sort_keys=True) for key, value in decode(encoded).items() if key != "id"}
