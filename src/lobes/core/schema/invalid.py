"""What was wrong with a reply, in words for the model."""

from collections.abc import Iterable
from itertools import islice

MAX_ERRORS = 10
MAX_ERROR_LENGTH = 300

Path = tuple[str | int, ...]


class Invalid(Exception):
    """The data does not match the type. `errors` holds a few short lines, each "path: complaint"."""

    def __init__(self, errors: Iterable[str]) -> None:
        self.errors = [shorten(line) for line in islice(errors, MAX_ERRORS)]
        super().__init__(self.errors)

    def __str__(self) -> str:
        return "; ".join(self.errors)


def complaint(path: Iterable[str | int], message: str) -> str:
    return f"{'.'.join(map(str, path)) or '(root)'}: {message}"


def shorten(line: str) -> str:
    """Cuts the middle, since the place comes first and the rule that was broken comes last."""
    half = MAX_ERROR_LENGTH // 2 - 2
    return " ".join((line if len(line) <= MAX_ERROR_LENGTH else f"{line[:half]}...{line[-half:]}").splitlines())
