"""A job over a pandas or polars frame."""

import contextlib
import datetime
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw

from ..core.cost import NO_COST
from ..errors import ConfigError
from ..tables import as_text, folded
from . import progress
from .answers import plain, schema_of
from .bulk import Bulk
from .sheet import Sheet


async def map_frame(bulk: Bulk[Any], native: Any, prompt: str, attach: Sequence[str], output: Any) -> Any:
    try:
        frame = nw.from_native(native, eager_only=True)
    except TypeError:
        raise ConfigError(
            f"map_table takes a pandas or polars DataFrame, not a {type(native).__name__}; collect a lazy one first"
        ) from None
    except nw.exceptions.NarwhalsError as error:
        raise ConfigError(f"map_table cannot use this frame: {error}") from None
    sheet = Sheet(_rows(frame, [prompt, *attach]), prompt, attach, schema_of(output))
    added: dict[str, list[Any]] = {name: [] for name in sheet.columns[len(frame.columns) :]}
    costs: list[float | None] = []
    if len(frame):
        with progress.in_notebook(len(frame)) as advance:
            async with contextlib.aclosing(bulk.rows(sheet.prompts())) as rows:
                async for row in rows:
                    advance(row)
                    if row.result:
                        row = replace(row, result=replace(row.result, output=_for_cells(row.result.output)))
                    cells = sheet.cells(row)
                    for name, column in added.items():
                        column.append(cells[name])
                    total = getattr(row.result or row.error, "cost", NO_COST).total
                    costs.append(None if total is None else float(total))
    name = "cost"
    while name in map(folded, sheet.columns):
        name = f"lobes_{name}"
    return frame.with_columns(*(_series(frame, *it) for it in (added | {name: costs}).items())).to_native()


def _rows(frame: nw.DataFrame[Any], templates: Sequence[str]) -> list[dict[str, Any]]:
    """Only the columns that the templates may name are read. An empty frame gives one empty row."""
    text, blank = folded(" ".join(templates)), dict.fromkeys(map(str, frame.columns))
    rows = [blank.copy() for _ in range(len(frame) or 1)]
    for name in frame.columns:
        if folded(str(name)) in text:
            column = frame.get_column(name)
            is_single = column.dtype == nw.Float32  # Widened directly, 0.1 would become 0.10000000149011612.
            values = (column.fill_null(0).cast(nw.String).cast(nw.Float64) if is_single else column).to_list()
            for row, value, is_null in zip(rows, values, column.is_null().to_list(), strict=False):
                # pandas holds whole numbers as floats once one is missing, and an id must not gain a ".0".
                is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
                row[str(name)] = None if is_null else int(value) if is_whole else value
    return rows


def _for_cells(answer: Any) -> Any:
    """Plain data, except that dates and decimals stay what they are."""
    if isinstance(answer, datetime.date | Decimal):
        return answer
    if not isinstance(data := plain(answer), dict):
        return data
    fields = {name: answer.get(name) if isinstance(answer, Mapping) else getattr(answer, name, None) for name in data}
    return data | {name: value for name, value in fields.items() if isinstance(value, datetime.date | Decimal)}


def _series(frame: nw.DataFrame[Any], name: str, values: list[Any]) -> nw.Series[Any]:
    kinds, backend = {type(value) for value in values if value is not None}, frame.implementation
    if kinds == {int, float}:
        values = [None if value is None else float(value) for value in values]
    elif len(kinds) > 1 and not backend.is_pandas_like():
        values = [None if value is None else as_text(plain(value)) for value in values]
    if backend.is_pandas_like():
        pandas = backend.to_native_namespace()
        # Beside a missing value, whole numbers would become floats, and booleans objects.
        data = pandas.array(values) if kinds in ({int}, {bool}) and None in values else values
        series: nw.Series[Any] = nw.from_native(pandas.Series(data, name=name), series_only=True)
        return series
    try:
        return nw.new_series(name, values, None if kinds else nw.String(), backend=backend)
    except (TypeError, ValueError, OverflowError):  # No one type holds them all.
        return nw.new_series(name, [None if it is None else as_text(plain(it)) for it in values], backend=backend)
