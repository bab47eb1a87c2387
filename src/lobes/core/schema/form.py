"""One way to ask for a type: the schema that is sent, and the way back from the reply."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

from ..._util.jsonio import Json, clean, encode
from .document import Document, choices_of, folded, kind_of
from .invalid import Invalid, complaint
from .parse import find, parse, parse_partial
from .restore import Restorer

T = TypeVar("T")

_OPENINGS = {"object": "{", "map": "{", "array": "[", "tuple": "[", "any": "{["}


class Form(Generic[T]):
    """`schema` is shared by every call with this type, so it is not to be changed."""

    def __init__(
        self,
        schema: Json,
        document: Document,
        validate: Callable[[str | bytes], T],
        *,
        wrapped: bool = False,
        reshaped: bool = False,
    ) -> None:
        self.schema = schema
        self.encoded = encode(schema)
        self._document, self._validate, self._wrapped, self._reshaped = document, validate, wrapped, reshaped
        self._restores_first = reshaped or document.has_decimals or document.has_rival_objects
        roots = document.branches(document.root)
        self._openings = "".join(_OPENINGS.get(kind_of(root), "") for root in roots) + "{" * wrapped
        # A reply that is one of the choices and nothing else needs no quotes.
        self._words = {folded(choice) for root in roots for choice in choices_of(root)}

    def read(self, text: str) -> T:
        """The reply's text as the caller's type. Raises `Invalid`."""
        text, failure = clean(text), None
        # pydantic's parser takes NaN and Infinity, which are not JSON.
        if not (self._wrapped or self._restores_first or "NaN" in text or "Infinity" in text):
            try:
                return self._validate(text)
            except Invalid as error:
                failure = error
            except RecursionError:
                raise _too_deep() from None
        try:
            value = parse(text, self._document.has_decimals)
        except ValueError:
            failure = None
            word = text.strip().casefold()
            value = text.strip() if word in self._words else find(text, self._openings, self._document.has_decimals)
        # An escape may be a lone surrogate, which parsing has just replaced.
        return self._take(value, None if "\\u" in text else failure)

    def take(self, value: Any) -> T:
        """The same from parsed JSON, which is neither changed nor kept."""
        return self._take(value, None)

    def partial(self, text: str) -> Any:
        """The data so far in the caller's shape, unvalidated. `None` if there is none yet."""
        value = parse_partial(text, self._openings)
        if self._wrapped:
            value = None if value == {} else self._partial_restorer.unwrap(value)
        return self._partial_restorer.restore(value) if self._reshaped else value

    def _take(self, value: Any, failure: Invalid | None) -> T:
        try:
            if self._wrapped:
                value = self._restorer.unwrap(value)
            if failure is None and not self._restores_first:
                try:
                    return self._validate(encode(value))
                except Invalid as error:
                    failure = error
            restored = self._restorer.restore(value)
            if failure and restored == value:
                raise failure
            return self._validate(encode(restored))
        except RecursionError:
            raise _too_deep() from None

    @cached_property
    def _restorer(self) -> Restorer:
        return Restorer(self._document, strict=self._reshaped)

    @cached_property
    def _partial_restorer(self) -> Restorer:
        return Restorer(self._document, strict=self._reshaped, partial=True)


def _too_deep() -> Invalid:
    return Invalid([complaint((), "nested too deeply")])
