"""Whether an answer is what a label says. Labels come from spreadsheets, so any value may be spelled as text."""

import contextlib
import datetime
import math
import re
from collections.abc import Mapping, Sequence, Set
from decimal import Decimal, InvalidOperation
from typing import Any

from .._util.jsonio import Json, decode
from ..errors import ConfigError
from ..tables import as_text, folded
from .answers import plain

_WORDS = dict.fromkeys(("true", "yes", "y", "t", "1"), True) | dict.fromkeys(("false", "no", "n", "f", "0"), False)
_MIDNIGHT = re.compile(r"([\d./-]{6,10})[t ]0?0:00(:00)?")
_GROUPED = re.compile(r"[+-]?\d{1,3}([,. ']\d{3})+")
_CURRENCY = re.compile(r" ?(?:[$€£¥]|usd|eur|gbp|chf|jpy|cad|aud|inr) ?")
_DAY_FIRST, _MONTH_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y"), ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
_CLEAR_DATES = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
)


class _Option(str):
    """A label that is one of its field's choices, and so is no other: section 3.10 is not 3.1."""

    __slots__ = ()


def is_blank(label: Any) -> bool:
    if isinstance(label, str):
        return not label.strip()
    return (
        label is None
        or (isinstance(label, float) and math.isnan(label))
        or type(label).__name__ in ("NAType", "NaTType")
    )


def as_label(value: Any) -> Any:
    """Plain data, in which a set stays one, since its order must not matter."""
    if isinstance(value, Set):
        return frozenset(as_text(plain(it)) for it in value)
    if isinstance(value, Mapping):
        return {str(name): None if is_blank(it) else as_label(it) for name, it in value.items()}
    return plain(value.tolist() if hasattr(value, "tolist") else value)


def read_column(field: str, labels: Sequence[Any], kind: Json) -> list[Any]:
    """One field's labels, as its schema `kind` has them read."""
    if kind.get("format") == "date":
        return _dates(field, labels)
    options = {folded(it) for it in kind.get("enum", ()) if isinstance(it, str)}
    return [_Option(it) if isinstance(it, str) and folded(it) in options else it for it in labels]


def can_match(label: Any, kind: Json) -> bool:
    """Whether any answer of this schema could be right."""
    if matches(None, label):
        return True
    if "enum" in kind or kind.get("type") == "boolean":
        return any(matches(it, label) for it in kind.get("enum", (True, False)))
    if kind.get("type") in ("integer", "number"):
        return bool(_numbers(folded(shown(label))))
    return kind.get("format") != "date" or _date(label, _CLEAR_DATES) is not None


def _dates(field: str, labels: Sequence[Any]) -> list[Any]:
    """In ISO 8601. Labels such as 31/01/2027 show how 01/02/2027 is to be read."""
    pairs = [(_date(it, _DAY_FIRST), _date(it, _MONTH_FIRST)) for it in labels]
    orders = {pair.index(None) for pair in pairs if pair.count(None) == 1}  # Those that some label rules out.
    dates = []
    for label, pair in zip(labels, pairs, strict=True):
        readings = set(filter(None, pair))
        if len(readings) > 1 and len(orders) != 1:
            raise ConfigError(
                f"the label {label!r} of {field!r} could be {pair[0]} or {pair[1]}: write it as one of these"
            )
        date = pair[1 - min(orders)] if len(readings) > 1 else next(iter(readings), None)
        dates.append(date or _date(label, _CLEAR_DATES) or label)
    return dates


def _date(label: Any, formats: Sequence[str]) -> str | None:
    for format in formats if isinstance(label, str) else ():
        with contextlib.suppress(ValueError):
            return str(datetime.datetime.strptime(_without_midnight(folded(label)).replace(",", ""), format).date())
    return None


def shown(value: Any) -> str:
    return ", ".join(sorted(value)) if isinstance(value, frozenset) else as_text(value)


def matches(answer: Any, label: Any) -> bool:
    """The label is read as a value of the answer's type. Letter case and extra spaces do not matter."""
    if answer is None:
        return label is None or (isinstance(label, str) and folded(label) in ("", "null", "none"))
    if isinstance(answer, list | dict):
        return _matches_nested(answer, label)
    if label is None:
        return False
    text = folded(shown(label))
    if isinstance(answer, bool):
        return _WORDS.get(text.removesuffix(".0")) is answer
    if isinstance(answer, int | float):
        return Decimal(str(answer)) in _numbers(text)
    own = folded(answer)
    if _without_midnight(own) == _without_midnight(text):
        return True
    if isinstance(label, _Option):
        return False
    # A Decimal comes as text. Codes such as 007 and 7 stay apart, unless the label is a number itself.
    is_amount = "." in own or "." in text or (isinstance(label, int | float) and not isinstance(label, bool))
    return is_amount and re.fullmatch(r"-?\d+(\.\d+)?", own) is not None and Decimal(own) in _numbers(text)


def _matches_nested(answer: list[Any] | dict[str, Any], label: Any) -> bool:
    if isinstance(label, str):
        with contextlib.suppress(ValueError):
            label = decode(label) if label.lstrip().startswith(("[", "{")) else label
    if isinstance(answer, dict):
        same_keys = isinstance(label, dict) and label.keys() == answer.keys()
        return same_keys and all(matches(value, label[name]) for name, value in answer.items())
    if isinstance(label, list):
        return len(label) == len(answer) and all(map(matches, answer, label))
    items = label if isinstance(label, frozenset) else [it for it in re.split(r"[,;|\n]", as_text(label)) if it.strip()]
    return all(any(matches(it, item) for item in items) for it in answer) and all(
        any(matches(it, item) for it in answer) for item in items
    )


def _without_midnight(text: str) -> str:
    return found[1] if (found := _MIDNIGHT.fullmatch(text)) else text


def _numbers(text: str) -> list[Decimal]:
    """Its readings, with a decimal point or a decimal comma. A label of 1,200 has two, and so has 5%."""
    readings = []
    text = _CURRENCY.sub("", text).replace("\u2212", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if text.endswith("%"):
        return [it.scaleb(shift) for it in _numbers(text.rstrip("% ")) for shift in (0, -2)]
    for mark in ".,":
        whole, _, fraction = text.partition(mark)
        if _GROUPED.fullmatch(whole) and not re.match(r"[+-]?0", whole):
            if mark == "," and not fraction and whole.count(".") == 1:
                continue  # A lone point is a decimal point.
            whole = re.sub(r"[,. ']", "", whole)
        with contextlib.suppress(InvalidOperation):
            readings.append(Decimal(f"{whole}.{fraction}" if fraction else whole))
    return [it for it in readings if it.is_finite()]
