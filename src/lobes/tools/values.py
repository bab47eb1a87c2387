"""Any value as JSON text, so that one odd part never costs the rest."""

import dataclasses
import io
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from .._util.jsonio import clean
from ..documents import Document

MAX_DEPTH = 100
_SCALARS = frozenset({str, int, float, bool, type(None)})

File = bytes | Document


def as_text(value: Any, files: list[File]) -> str:
    """Files inside the value are added to `files`, and leave a mark."""
    if value is None:
        return ""
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if _holds_iterator(value):  # It can be read only once, so the first way of encoding must not fail.
        return _encode(_plain(value, files, set()))
    try:
        text = _encode(value)
        # pydantic writes a Document's fields and not its content, and pandas' missing time as the year 1.
        if '"cite":' not in text and '"0001-01-01T' not in text:
            return text
    except Exception:  # Half an emoji, binary data, a circle, an odd key, or the caller's own serialiser.
        pass
    return _encode(_plain(value, files, set()))


def read_out(value: Any) -> Any:
    """The content of a value that can be read only once, such as a cursor or an open file."""
    if isinstance(value, io.BytesIO | io.StringIO):
        return value.getvalue()
    if isinstance(value, io.BufferedIOBase | io.RawIOBase):
        return value.read()
    return list(value) if isinstance(value, Iterator) else value


def _holds_iterator(value: Any) -> bool:
    pending, seen = [value], set()
    while pending:
        if type(item := pending.pop()) in _SCALARS or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, dict | list | tuple):
            pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, Iterator):
            return True
        elif dataclasses.is_dataclass(item):
            pending += [getattr(item, it.name, None) for it in dataclasses.fields(item)]
    return False


def _encode(value: Any) -> str:
    return to_json(value, inf_nan_mode="strings", fallback=_simpler).decode()


def _plain(value: Any, files: list[File], around: set[int]) -> Any:
    """A copy that is sure to encode. `around` holds the containers that the value is in."""
    if isinstance(value, str):
        return clean(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, bytes | bytearray | memoryview | Document):
        files.append(value if isinstance(value, Document) else bytes(value))
        return f"[file {len(files)}, below]"
    if id(value) in around or len(around) >= MAX_DEPTH:
        return "[itself]" if id(value) in around else "[nested too deeply]"
    around.add(id(value))
    try:
        if isinstance(value, dict):
            return {_key(key, files, around): _plain(item, files, around) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [_plain(item, files, around) for item in value]
        if isinstance(value, Iterator):
            return _plain(read_out(value), files, around)
        if type(value).__name__ == "NaTType":
            return None
        if hasattr(value, "__pydantic_fields__"):  # Its serialiser knows which fields are left out.
            return _plain(value.__pydantic_serializer__.to_python(value, by_alias=True, warnings=False), files, around)
        if dataclasses.is_dataclass(value):
            return _plain({it.name: getattr(value, it.name) for it in dataclasses.fields(value)}, files, around)
        if isinstance(value, Collection | os.PathLike):
            return _plain(_simpler(value), files, around)
        return _plain(to_jsonable_python(value, fallback=_simpler), files, around)
    except Exception:
        return f"<{type(value).__name__}>"
    finally:
        around.discard(id(value))


def _key(key: Any, files: list[File], around: set[int]) -> str:
    plain = _plain(key, files, around)
    return plain if isinstance(plain, str) else _encode(plain)


def _simpler(value: Any) -> Any:
    """What stands for a value of a type that pydantic does not know. Never its attributes, which may be secret."""
    numpy, pandas, polars = map(sys.modules.get, ("numpy", "pandas", "polars"))
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        if value.dtype.kind == "f" and value.dtype.itemsize != 8:  # Otherwise 0.1 would gain digits that it never had.
            return value.astype(str).astype(float).tolist()
        return (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        frame = pandas.DataFrame(value)
        if any(frame.index.names) or not frame.index.equals(pandas.RangeIndex(len(frame))):
            frame = frame.reset_index(allow_duplicates=True)
        return {"columns": list(frame.columns), "rows": frame.astype(object).where(frame.notna(), None).values.tolist()}
    if pandas and value is pandas.NA:
        return None
    if polars and isinstance(value, polars.DataFrame):
        return {"columns": value.columns, "rows": value.rows()}
    if polars and isinstance(value, polars.Series):
        return value.to_list()
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping) or (isinstance(value, Collection) and hasattr(value, "keys")):  # A database's row.
        return dict(value)
    if isinstance(value, Collection):
        return list(value)
    return str(value) if _says_what_it_is(value) else f"<{type(value).__name__}>"


def _says_what_it_is(value: object) -> bool:
    """Whether its type has a text of its own, and not only an address in memory."""
    kind: Any = type(value)
    return kind.__str__ is not object.__str__ or kind.__repr__ is not object.__repr__
