"""What `output=` takes, for type checkers.

Where a checker cannot solve `T` it falls back to the default, and would call the answer a `str`. Each protocol here
matches one such kind of argument through a member that is typed `Any`, so that `T` becomes `Any` instead.
"""

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from typing_extensions import TypeForm, TypeVar

if TYPE_CHECKING:
    from typing import _SpecialForm

T = TypeVar("T", default=str)
T_co = TypeVar("T_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)


class JsonSchema(Protocol[T_co]):
    """A dict."""

    def keys(self) -> Any: ...
    def __reduce__(self) -> str | tuple[T_co, ...]: ...


class UnionForm(Protocol[T_co]):
    """`A | B`, as mypy sees it."""

    @property
    def __args__(self) -> tuple[T_co, ...]: ...


class SpecialForm(Protocol[T_contra]):
    """`Literal[...]`, `Annotated[...]` or `Optional[...]`, as mypy sees them."""

    def __or__(self, other: T_contra, /) -> "_SpecialForm": ...


Output: TypeAlias = TypeForm[T] | JsonSchema[T] | UnionForm[T] | SpecialForm[T]
