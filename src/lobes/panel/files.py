"""A panel's TOML file, and files of items and of past votes."""

import contextlib
import dataclasses
import hashlib
import math
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._util.files import read_text
from .._util.jsonio import Json, clean, decode, encode
from .._util.pasted import plain_toml
from ..documents import Document
from ..errors import ConfigError
from ..store import check_key
from ..tables import Record, Table, as_text, folded
from ..tables.template import fill, names_in, path_fault
from ..wire import Claude
from .calibrated import Calibrated
from .items import DEFAULT_POSITIONS, Item, canonical, check_positions, spelled
from .origin import Origin
from .reviewer import Reviewer
from .strategies import Quorum, Unanimous, WeightedVote
from .votes import MAX_REVIEWERS, Ballot, Strategy, Vote

STRATEGIES: dict[str, Any] = {
    "calibrated": Calibrated,
    "weighted": WeightedVote,
    "quorum": Quorum,
    "unanimous": Unanimous,
}
MIN_ROWS_TO_SUSPECT = 10
"""In fewer, or where rulings seldom repeat, a column may match the rulings by chance."""
_NUMBER = int | float
_PANEL = {"name": str, "positions": list, "auto": list, "timeout": _NUMBER, "strategy": dict, "reviewers": list}
_PANEL |= {"ask": str, "budget": _NUMBER}
_REVIEWER = dict.fromkeys(("id", "model", "system", "name", "avatar"), str)
_REVIEWER_KEYS = {**_REVIEWER, "capabilities": list, "max_tokens": int, "default_confidence": _NUMBER}
_KINDS = {str: "text in quotes", list: "a list", dict: "a table", int: "a whole number", _NUMBER: "a number"}


@contextlib.contextmanager
def blaming(where: str) -> Iterator[None]:
    try:
        yield
    except (ConfigError, ValueError) as error:
        raise ConfigError(f"{where}: {error}") from None


def read_panel(path: str | os.PathLike[str], claude: Claude) -> tuple[Json, Origin | None]:
    """The arguments of `Panel`, and the file's identity if it has no name. It can name no code, address or store."""
    text = read_text(path)
    with blaming(os.fspath(path)):
        try:
            settings = _checked(tomllib.loads(plain_toml(text)), _PANEL)
        except RecursionError:
            raise ConfigError("it is nested too deeply") from None
        if not settings.get("reviewers"):
            raise ConfigError("it has no [[reviewers]]")
        reviewers = [_reviewer(table, number, claude) for number, table in enumerate(settings["reviewers"], 1)]
        made = {"reviewers": reviewers, "strategy": _strategy(settings.get("strategy", {}))}
    if "name" in settings:
        return settings | made, None
    origin = Origin(clean(os.path.realpath(path)), hashlib.sha256(encode(settings)).hexdigest())
    return settings | made | {"name": Path(path).stem}, origin


def _checked(table: object, keys: Mapping[str, Any]) -> Json:
    if not isinstance(table, dict):
        raise ConfigError("it must be a table")
    for key, value in table.items():
        if key not in keys:
            raise ConfigError(f"{key!r} is not a setting here; there are: {', '.join(keys)}")
        if not isinstance(value, keys[key]):
            raise ConfigError(f"{key} must be {_KINDS[keys[key]]}")
    return dict(table)


def _reviewer(table: object, number: int, claude: Claude) -> Reviewer:
    with blaming(f"reviewer {number}"):
        settings = _checked(table, _REVIEWER_KEYS)
        if "id" not in settings:
            raise ConfigError("it has no id")
        return Reviewer(model=claude.using(settings.pop("model")) if "model" in settings else claude, **settings)


def _strategy(table: Json) -> Strategy:
    with blaming("[strategy]"):
        kind = STRATEGIES.get(str(table.get("kind", "calibrated")).casefold())
        if kind is None:
            raise ConfigError(f"kind must be one of {', '.join(STRATEGIES)}, not {table['kind']!r}")
        settings = _checked(table, {"kind": str} | {field.name: _NUMBER for field in dataclasses.fields(kind)})
        if kind is Quorum and "n" not in settings:
            raise ConfigError("a quorum needs n")
        strategy: Strategy = kind(**{key: value for key, value in settings.items() if key != "kind"})
        return strategy


@dataclasses.dataclass(frozen=True, slots=True)
class Layout:
    """How a table's row becomes an item."""

    id: str = "id"
    columns: Sequence[str] = ()
    """Those that reviewers see, if not all."""
    attach: Sequence[str] = ()
    """Templates of the paths of its files."""
    cite: bool = False


def read_items(table: Table, layout: Layout | None = None) -> Iterator[Json]:
    """Each row as an item, checked."""
    return (item for _, item in _items(table, table, layout or Layout(), None, DEFAULT_POSITIONS))


def read_rulings(table: Table, layout: Layout, truth: str, positions: tuple[str, ...]) -> list[tuple[Json, str]]:
    """Each row that has a ruling in the column `truth`, as an item without that column, and the ruling."""
    truth, rulings = table.column(truth), []
    if truth in (*map(table.column, (layout.id, *layout.columns)), *_named(table, layout.attach).values()):
        raise ConfigError(f"the column {truth!r} holds the rulings, which the reviewers must not see")
    ruled, blank = [], 0
    for record in table:
        if not _is_nan(record.cells.get(truth)) and record.text(truth).strip():
            ruled.append(record)
        else:
            blank += 1
    for record, item in _items(table, ruled, layout, truth, positions):
        allowed, ruling = item.get("positions") or positions, record.text(truth).strip()
        if position := spelled(ruling, allowed) or spelled(ruling.removesuffix(".0"), allowed):  # A data frame's 1.
            rulings.append((item, position))
        else:
            raise ConfigError(f"{table.where(record.line)}: {ruling!r:.80} is not among the positions {list(allowed)}")
    if not rulings:
        raise ConfigError(f"no row of {table.path} has a ruling in the column {truth!r}")
    if blank:
        table.notices.append(f"{blank:,} rows have no ruling in the column {truth!r}, and are left out")
    if not layout.columns:
        _check_for_copies(table, truth, rulings)
    return rulings


def _is_nan(cell: object) -> bool:
    """How a data frame writes an empty cell to JSON."""
    return isinstance(cell, float) and math.isnan(cell)


def _check_for_copies(table: Table, truth: str, rulings: Sequence[tuple[Json, str]]) -> None:
    """Refuse a column that repeats the rulings under a like name. Under another, it may only be good evidence."""
    advice = "Name the columns that reviewers may see with --columns"
    has_enough = len(rulings) >= max(MIN_ROWS_TO_SUSPECT, 2 * len({position for _, position in rulings}))
    for column in table.columns:
        is_namesake = folded(truth) in folded(column)
        if (is_namesake or has_enough) and _gives_away(column, rulings):
            if is_namesake:
                raise ConfigError(f"the column {column!r} gives away the rulings in {truth!r}. {advice}")
            table.notices.append(f"the column {column!r} gives away every ruling, and reviewers see it. {advice}")


def _gives_away(column: str, rulings: Sequence[tuple[Json, str]]) -> bool:
    """Whether its cells match the rulings one to one, by the positions that they name or else by their text."""
    taken = {position for _, position in rulings}
    named = re.compile(rf"\b(?:{'|'.join(re.escape(folded(it)) for it in sorted(taken, reverse=True))})")
    meanings: dict[object, str] = {}
    for item, position in rulings:
        text = folded(as_text(item.get(column)))
        if meanings.setdefault(frozenset(named.findall(text)) or text, position) != position:
            return False
        if len(meanings) > len(taken):
            return False
    return len(taken) > 1


def _items(
    table: Table, records: Iterable[Record], layout: Layout, hidden: str | None, positions: tuple[str, ...]
) -> Iterator[tuple[Record, Json]]:
    """In a cell, positions are a JSON list or have commas between them. A folder's row has its file attached."""
    id, columns, attach = layout.id, layout.columns, layout.attach
    own = {table.find(name): name for name in ("category", "positions")} | {table.column(id): "id"}
    shown = {*own, *map(table.column, columns)} if columns else None
    keys: dict[str | None, str] = {"id": "id column", **own}  # A column called id may not be the one chosen.
    digests: dict[str, int] = {}
    named, files = _named(table, attach), "attachments"
    while table.find(files):
        files = f"lobes_{files}"
    for record in records:
        item = {
            keys.get(column, column): cell
            for column, cell in record.cells.items()
            if (hidden is None or folded(column) != folded(hidden)) and (shown is None or column in shown)
        }
        with blaming(table.where(record.line)):
            for name in own.values():
                if isinstance(cell := item.get(name), str):
                    item[name] = _positions(cell.strip()) if name == "positions" else cell.strip()
                elif _is_nan(cell):
                    item[name] = None
            if record.file and not attach:
                item[files] = [Document(record.file, cite=layout.cite)]
            elif attach:
                item[files] = [Document(_path(template, record, named), cite=layout.cite) for template in attach]
            checked = Item.of(item, positions)
            if digests.setdefault(checked.id, digest := hash(frozenset(canonical(checked.encoded).items()))) != digest:
                raise ConfigError(f"the id {checked.id!r} belongs to an earlier row with other content")
        yield record, item


def _named(table: Table, templates: Sequence[str]) -> dict[str, str]:
    return {name: table.column(name) for template in templates for name in names_in(template)}


def _path(template: str, record: Record, columns: Mapping[str, str]) -> Path:
    for name in names_in(template):
        if not record.text(columns[name]).strip():
            raise ConfigError(f"its {columns[name]!r} is empty, so there is no file to attach")
    path = fill(template, record, columns).strip()
    if fault := path_fault(template, path):
        raise ConfigError(fault)
    return Path(path)


def _positions(cell: str) -> Any:
    try:
        return decode(cell) if cell.startswith("[") else [name.strip() for name in cell.split(",")] if cell else None
    except ValueError as error:
        raise ConfigError(f"positions is not a JSON list: {error}") from None


def read_history(votes: Table, truth: Table) -> tuple[list[Ballot], dict[str, str]]:
    """The ballots of the items that have an answer, in the order of `votes`, and those answers.

    A blank position is an abstention, and a voter with no row for an item was not asked.
    """
    spellings: dict[str, str] = {}
    answers: dict[str, str] = {}
    for record, item, position in _positions_in(truth, spellings):
        if position and answers.setdefault(item, position) != position:
            raise ConfigError(f"{truth.where(record.line)}: item {item!r} has two different answers")
    voter, confidence, category = votes.column("voter"), votes.find("confidence"), votes.find("category")
    cast: dict[str, dict[str, Vote | None]] = {}
    categories: dict[str, str] = {}
    for record, item, position in _positions_in(votes, spellings):
        with blaming(votes.where(record.line)):
            vote = Vote(position, _share(record.text(confidence or "").strip() or "1")) if position else None
            if not (who := unicodedata.normalize("NFC", record.text(voter).strip())):
                raise ConfigError("the voter is blank")
            if cast.setdefault(item, {}).setdefault(who, vote) != vote:
                raise ConfigError(f"{who} has two different votes on item {item!r}")
        categories[item] = categories.get(item) or record.text(category or "").strip()
    if not (answered := [item for item in cast if item in answers]):
        raise ConfigError(f"no item in {votes.path} has an answer in {truth.path}")
    voted, right = {it.position for row in cast.values() for it in row.values() if it}, set(answers.values())
    if not voted & right:
        raise ConfigError(f"{votes.path} and {truth.path} have no position in common: spell them alike")
    if len({who for row in cast.values() for who in row}) > MAX_REVIEWERS:
        raise ConfigError(f"{votes.path} has more than the {MAX_REVIEWERS} voters that a panel can have")
    if len(answered) < len(cast):
        votes.notices.append(f"{len(cast) - len(answered):,} items have no answer in {truth.path}, and are left out")
    for table, lone, fate in ((votes, voted - right, "is never the answer"), (truth, right - voted, "has no vote")):
        table.notices.extend(f"{table.path}: {it!r} {fate}; check its spelling" for it in sorted(lone)[:3])
    positions = check_positions(spellings.values())
    return [Ballot(item, positions, cast[item], positions, categories[item]) for item in answered], answers


def _positions_in(table: Table, spellings: dict[str, str]) -> Iterator[tuple[Record, str, str]]:
    item, position = table.column("item"), table.column("position")
    for record in table:
        id, text = record.text(item).strip(), record.text(position).strip()
        with blaming(table.where(record.line)):
            if not id:
                raise ConfigError("the item is blank")
            text = text and spellings.setdefault(folded(text).rstrip(".") or text, check_key(text, "position"))
        yield record, id, text


def _share(text: str) -> float:
    try:
        number = float(text.removesuffix("%").replace(",", "."))  # A share has no thousands to separate.
        return number / 100 if text.endswith("%") else number
    except ValueError:
        raise ConfigError(f"the confidence must be a number from 0 to 1, not {text!r:.40}") from None
