"""What ends a turn: an answer that is valid."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

from .._util.jsonio import Json, decode
from ..core.models import StrictLimits
from ..core.schema import Form, Invalid, Output, Shape, shape_of
from ..errors import ConfigError, InvalidOutputError
from ..events import Emit, Reset
from ..tools.calling import call_check
from ..wire import Claude

T = TypeVar("T")

Check: TypeAlias = Callable[[T], Any]
"""Sync or async. It complains by returning text, a list of texts or `False`, or by raising `ValueError`."""


class Goal(Generic[T]):
    """`read` and `take` raise `Invalid` to have the model asked again, at most `reasks` times."""

    reasks = 2
    schema: Json | None = None
    """For the API to enforce."""
    instructions: str | None = None
    """Added to the caller's message."""
    tool: str | None = None
    """The name of a finishing tool, whose definition the caller has put in the setup."""
    output: Any = str
    check: Check[T] | None = None
    partial: Callable[[str], Any] | None = None

    async def read(self, text: str, native: bool) -> T:
        """From a final reply's text. `native` says whether `schema` was sent with its request."""
        raise NotImplementedError

    async def take(self, args: Json) -> T:
        """From the arguments of the finishing tool."""
        raise NotImplementedError

    def reask(self, invalid: Invalid, text: str, tries: int, emit: Emit | None) -> str:
        """What to tell the model after that many invalid answers. Past the bound, raises `InvalidOutputError`."""
        problems = "; ".join(invalid.errors)
        if tries > self.reasks:
            message = f"no valid answer in {tries} tries: {problems}"
            raise InvalidOutputError(message, text=text, errors=invalid.errors) from None
        if emit:
            emit(Reset(f"the answer was not valid: {problems}"))
        return self.complaint(invalid.errors, text)

    def complaint(self, errors: list[str], text: str) -> str:
        listed = "\n".join(f"- {error}" for error in errors)
        return f"That answer was not accepted:\n{listed}\nGive the whole answer again, corrected."

    def relax(self) -> None:
        """The API has refused `schema`: carry on without it."""
        self.schema = None


class Typed(Goal[T]):
    """An answer of the caller's `output` type that passes the caller's `check`."""

    def __init__(
        self, claude: Claude, output: Output[T], check: Check[T] | None = None, shape: Shape[T] | None = None
    ) -> None:
        """A caller that has the output's `shape` spares the look-up, which encodes the whole of a JSON Schema."""
        self.output, self._shape = output, shape or shape_of(output)
        self.check = checked(check)
        self._native: Form[T] | None = None
        if self._shape.is_text:
            return
        if limits := _strict_limits(claude):
            self._native = self._shape.strict(limits)
        if self._native:
            self.schema, self.partial = self._native.schema, self._native.partial
        else:
            self.relax()

    def relax(self) -> None:
        self.schema, self.partial = None, self._shape.prompted.partial
        self.instructions = _only_json(self._shape.prompted)

    async def read(self, text: str, native: bool) -> T:
        output: Any = text
        if not self._shape.is_text:
            output = (self._native if native and self._native else self._shape.prompted).read(text)
        if self.check:
            await run_check(self.check, output)
        return output  # type: ignore[no-any-return]

    def complaint(self, errors: list[str], text: str) -> str:
        complaint = super().complaint(errors, text)
        if self._shape.is_text:
            return complaint
        if self.schema is None or self._native is None:
            return f"{complaint}\n\n{self.instructions}"
        try:
            enforced = decode(text).keys() >= set(self.schema.get("required", ()))
        except (ValueError, AttributeError):
            enforced = False
        return complaint if enforced else f"{complaint}\n\n{_only_json(self._native)}"  # The endpoint ignores it.


def checked(check: Check[T] | None) -> Check[T] | None:
    if check is not None and not callable(check):
        raise ConfigError(f"check must be a function of the output, not {type(check).__name__}")
    return check


async def run_check(check: Check[T], output: T) -> None:
    """Raises `Invalid` with the complaint."""
    try:
        returned = await call_check(check, output)
    except (ValueError, AssertionError) as error:
        returned = error
    if returned is output and not isinstance(output, bool):  # A validator in pydantic's manner returns its input.
        return
    if (complaints := _complaints(returned)) and not _is_parsed(returned, output):
        raise Invalid(complaints)


def _is_parsed(returned: Any, output: Any) -> bool:
    """Whether the check was `json.loads`, or the like."""
    with contextlib.suppress(ValueError):
        return isinstance(output, str) and isinstance(returned, list | dict) and decode(output) == returned
    return False


def _complaints(returned: Any) -> list[str]:
    if isinstance(returned, str):
        return [returned] if returned else []
    if isinstance(returned, Exception) or (type(returned).__name__ == "bool" and not returned):  # numpy's too.
        return [(str(returned) if returned else "") or "it did not pass the caller's check"]
    if isinstance(returned, Mapping):
        return [f"{name}: {problem}" for name, problem in returned.items()]
    if not isinstance(returned, Collection | Iterator) or isinstance(returned, bytes):
        return []
    items = list(returned)
    if any(isinstance(item, bool) for item in items):
        raise ConfigError("a check returns True, False, a complaint or a list of complaints, and not a mix of them")
    return [text for item in items if item is not None and (text := str(item))]


def _only_json(form: Form[Any]) -> str:
    return (
        f"Answer in JSON. It must match this JSON Schema:\n{form.encoded.decode()}\n"
        "Answer with one JSON value and nothing else: the data, not the schema."
    )


def _strict_limits(claude: Claude) -> StrictLimits | None:
    """The tightest of any model that may answer."""
    limits = claude.model.strict
    for fallback in claude.fallback:
        if limits and (fallback.model.strict is None or fallback.model.strict.tools < limits.tools):
            limits = fallback.model.strict
    return limits
