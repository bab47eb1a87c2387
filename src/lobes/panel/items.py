"""Items and positions, checked."""

import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._util.files import check_size
from .._util.jsonio import Json, decode, encode
from ..errors import ConfigError
from ..store import check_key

DEFAULT_POSITIONS = ("approve", "reject")
MAX_POSITIONS = 500
MAX_ITEM_BYTES = 8 * 2**20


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
    return check_key(str(id) if type(id) is int else id, "item's id")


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
        id, category, own = item_id(item["id"]), item.get("category"), item.get("positions")
        try:
            encoded = encode(dict(item))
            check_size(len(encoded), MAX_ITEM_BYTES, f"item {id!r}")
            decode(encoded)
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigError(f"item {id!r} is not JSON data: {error}") from None
        category = "" if category in (None, "") else check_key(category, f"category of item {id!r}")
        positions = positions if own is None else check_positions(own)
        return cls(id, spelled(category, categories) or category, positions, encoded)

    def data(self) -> Json:
        """A copy, so that no reviewer can change what another sees."""
        data: Json = decode(self.encoded)
        return data

    def is_same(self, encoded: bytes) -> bool:
        """Whatever the order of keys."""
        return encoded == self.encoded or canonical(encoded) == canonical(self.encoded)


def canonical(encoded: bytes) -> str:
    return json.dumps(decode(encoded), sort_keys=True)
