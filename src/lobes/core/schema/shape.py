"""An output type, and the forms in which it can be asked for."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Generic, get_args, get_origin

from pydantic_core import to_json

from ..._util.jsonio import decode
from ...errors import ConfigError
from .document import Document, check_depth
from .form import Form
from .loose import in_full, loosen
from .output import Output, T
from .strict import Inexpressible, Translation

if TYPE_CHECKING:
    from ..models import StrictLimits

MAX_CACHED = 512


class Shape(Generic[T]):
    """An output type. Get one from `shape_of`."""

    def __init__(self, output: Any) -> None:
        self.is_text = output is str
        self._output = output

    def strict(self, limits: "StrictLimits") -> Form[T] | None:
        """In the subset that the API enforces. `None` if that would lose something or pass the limits."""
        if self._strict is None:
            return None
        form, optional, unions = self._strict
        if limits.optional is not None and optional > limits.optional:
            return None
        return None if limits.unions is not None and unions > limits.unions else form

    @cached_property
    def loose(self) -> Form[T]:
        """With an object at the root, for a tool's input or Claude Code's output."""
        schema, wrapped = loosen(self._loaded[0])
        return Form(schema, *self._loaded, wrapped=wrapped)

    @cached_property
    def prompted(self) -> Form[T]:
        """The caller's own schema, for the prompt."""
        schema = decode(to_json(self._output)) if isinstance(self._output, dict) else in_full(self._loaded[0])
        return Form(schema, *self._loaded)

    @cached_property
    def _strict(self) -> tuple[Form[T], int, int] | None:
        try:
            made = Translation(self._loaded[0])
        except Inexpressible:
            return None
        form = Form(made.schema, *self._loaded, wrapped=made.is_wrapped, reshaped=made.is_reshaped)
        return form, made.optional, made.unions

    @cached_property
    def _loaded(self) -> tuple[Document, Callable[[str | bytes], T]]:
        # Each of these imports takes tens of milliseconds, and plain text needs neither.
        if isinstance(self._output, dict):
            from . import from_schema

            return from_schema.load(self._output)
        from . import from_type

        return from_type.load(self._output)


_TEXT: Shape[Any] = Shape(str)
_shapes: dict[Hashable, Shape[Any]] = {}


def shape_of(output: Output[T]) -> Shape[T]:
    """Raises `ConfigError` for what cannot be an output."""
    given: Any = output
    if given is str:
        return _TEXT
    try:
        key = given if isinstance(given, type) else to_json(dict(given)) if isinstance(given, Mapping) else _key(given)
        if shape := _shapes.get(key):
            return shape
        if given is None or isinstance(given, str | list | tuple | FunctionType | MethodType):
            raise ValueError(f"it is {given!r:.80}")
        shape = Shape(decode(key) if isinstance(key, bytes) else given)
        shape._loaded  # noqa: B018
    except (ValueError, OverflowError, RecursionError) as error:
        if isinstance(given, dict):
            check_depth(given)
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise ConfigError(f"output must be a type, such as list[str], or a JSON Schema dict: {cause}") from None
    if len(_shapes) >= MAX_CACHED:
        _shapes.clear()
    _shapes[key] = shape
    return shape


def _key(form: Any) -> Any:
    """Tells apart what `==` does not: the order of a union, and 1 from True."""
    if isinstance(form, type):
        return form
    if arguments := get_args(form):
        return get_origin(form), *map(_key, arguments)
    try:
        hash(form)
    except TypeError:
        return id(form)  # Its shape keeps it alive.
    return type(form), form, repr(form)
