"""Whether an answer is what a label says. Labels come from spreadsheets, so any value may be spelled as text."""

import contextlib
import math
import re
from collections.abc import Mapping, Set
from decimal import Decimal, InvalidOperation
from typing import Any

from .._util.jsonio import decode
from ..tables import as_text, folded
from .answers import plain

_WORDS = dict.fromkeys(("true", "yes", "y", "t", "1"), True) | dict.fromkeys(("false", "no", "n", "f", "0"), False)
_MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[t ]00:00(:00)?")
_GROUPED = re.compile(r"[+-]?\d{1,3}([,. ']\d{3})+")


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
    """Its readings, with a decimal point or a decimal comma. A label of 1,200 has two."""
    readings = []
    text = text.strip("$€£ ")
    for mark in ".,":
        whole, _, fraction = text.partition(mark)
        if _GROUPED.fullmatch(whole) and not re.match(r"[+-]?0", whole):
            if mark == "," and not fraction and whole.count(".") == 1:
                continue  # A lone point is a decimal point.
            whole = re.sub(r"[,. ']", "", whole)
        with contextlib.suppress(InvalidOperation):
            readings.append(Decimal(f"{whole}.{fraction}" if fraction else whole))
    return [it for it in readings if it.is_finite()]
