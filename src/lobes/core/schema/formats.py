"""The string formats of a plain JSON Schema. `jsonschema` checks most only if optional packages happen to be there."""

import re
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_LABEL = r"[a-z\d]([a-z\d-]{0,61}[a-z\d])?"
_SECONDS = r"\d+(\.\d+)?S"

# Each with an example, which tells the model how to mend its answer.
_PATTERNS = {
    "date-time": (rf"(?P<day>\d{{4}}-\d\d-\d\d)T{_CLOCK}", "2025-01-31T09:30:00Z"),
    "time": (_CLOCK, "09:30:00Z"),
    "duration": (rf"P(?!$)(\d+Y)?(\d+M)?(\d+W)?(\d+D)?(T(?!$)(\d+H)?(\d+M)?({_SECONDS})?)?", "P1DT2H"),
    "email": (r'("[^"\n]+"|[^@\s]+)@[^@\s]+', "name@example.com"),
    "hostname": (rf"(?=.{{1,253}}\.?$){_LABEL}(\.{_LABEL})*\.?", "example.com"),
    "uri": (r"[a-z][a-z\d+.-]*:([\w.~:/?#\[\]@!$&'()*+,;=-]|%[\da-f]{2})*+", "https://example.com/a%20b"),
}
_BUILT_IN = ("date", "uuid", "ipv4", "ipv6", "regex")
_conforms = Draft202012Validator.FORMAT_CHECKER.conforms


def check_format(validator: Any, name: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    if name in _BUILT_IN and not _conforms(value, name):
        yield ValidationError(f"{value!r} is not a {name!r}")
    elif name in _PATTERNS and isinstance(value, str):
        pattern, example = _PATTERNS[name]
        match = re.fullmatch(pattern, value, re.ASCII | re.IGNORECASE)
        if not match or not _conforms(match.groupdict().get("day"), "date"):
            yield ValidationError(f"{value!r} is not a {name!r}, such as {example}")
