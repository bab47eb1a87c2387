"""Python functions as tools."""

import copy
import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypedDict, TypeVar, Unpack, overload

from .._util.checks import one_of, optional_seconds
from .._util.jsonio import Json
from ..errors import ConfigError, ToolError
from .base import Approval, Context, Outcome, Tool, logger
from .calling import call, layers
from .definitions import built_in_type, client_tool
from .results import content_of, read_result
from .values import read_out

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class Options(TypedDict, total=False):
    name: str | None
    description: str | None
    approval: Approval
    read_only: bool
    timeout: float | None
    external: bool
    deferred: bool
    definition: Json | None


class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function that it was."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        approval: Approval = False,
        read_only: bool = False,
        timeout: float | None = None,
        external: bool = False,
        deferred: bool = False,
        definition: Json | None = None,
    ) -> None:
        from .signature import Signature  # It imports pydantic.

        if not callable(function):
            raise ConfigError(f"a tool is made from a function, not {type(function).__name__}")
        self._given = given = {} if definition is None else client_tool(definition)
        name, description = given.get("name", name), given.get("description", description)
        _check_options(name, description, approval, read_only)
        optional_seconds("timeout", timeout)
        self.external = one_of("external", external, (True, False))
        self.function: Callable[..., R] = function
        self._signature = signature = Signature(function, name, given)
        self.needs_instance = signature.is_unbound_method
        if signature.schema is None:
            description = None  # The API takes none for a tool that Anthropic has defined.
        elif description is None:
            description = signature.description
        super().__init__(
            signature.name,
            description,
            signature.schema,
            approval=approval,
            read_only=read_only,
            timeout=timeout,
            deferred=one_of("deferred", deferred, (True, False)),
            extra={key: value for key, value in given.items() if key not in ("name", "description", "input_schema")},
        )
        for example in given.get("input_examples", ()):
            try:
                self.parse(example)
            except ToolError as error:  # The API would refuse every request.
                why = " ".join(str(error).splitlines()[1:]) or error
                raise ConfigError(f"tool {self.name}: one of its input_examples is invalid: {why}") from None
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "FunctionTool[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
    ) -> "FunctionTool[Q, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or not self.needs_instance:
            return self
        bound = copy.copy(self)
        bound.function, bound.needs_instance = MethodType(self.function, instance), False
        return functools.update_wrapper(bound, bound.function, updated=())

    def options(self) -> Options:
        return {
            "name": self.name,
            "description": self.definition.get("description"),
            "approval": self._approval,
            "read_only": self.read_only,
            "timeout": self.timeout,
            "external": self.external,
            "deferred": self.deferred,
            "definition": {key: value for key, value in self._given.items() if key not in self._as_options()},
        }

    def _as_options(self) -> tuple[str, ...]:
        """The keys of its definition that options give too. Left in, they would outrank a new option."""
        return ("defer_loading", "description", *(() if built_in_type(self._given) else ("name",)))

    def parse(self, args: Json) -> dict[str, Any]:
        try:
            return self._signature.validate(self._names.restore(args))
        except Exception as error:  # A validator of the caller's may raise anything.
            raise ToolError(self._explain(error)) from None

    async def _invoke(self, ctx: Context[Any], args: dict[str, Any]) -> Outcome:
        positional, named = self._signature.arrange(ctx, args)
        # A lazy result does its work as it is read: that is part of the call, and a cursor needs the call's thread.
        if inspect.iscoroutinefunction(self.function):
            value = read_out(await call(self.function, *positional, **named))
        else:
            value = read_out(await call(lambda: read_out(self.function(*positional, **named))))
        notices: list[str] = []
        try:
            return Outcome(await read_result(value, notices.append), value=value, notices=notices)
        except Exception:
            logger.exception("the result of tool %s cannot be serialised", self.name)
            kind = type(value).__name__
            return Outcome(content_of(f"The call ran to its end, but its result (of type {kind}) cannot be shown."))


def _check_options(name: object, description: object, approval: object, read_only: object) -> None:
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise ConfigError(f"a tool's name is text that is not blank, not {name!r}")
    if not isinstance(description, str | None):
        raise ConfigError(f"a tool's description is text, not {type(description).__name__}")
    if not isinstance(read_only, bool):
        raise ConfigError(f"read_only is True or False, not {read_only!r}")
    if not isinstance(approval, bool):
        try:
            inspect.signature(approval).bind("ctx", "args")  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise ConfigError("approval is True, False or a function of (ctx, args)") from None


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> FunctionTool[P, R]: ...


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> _Decorator: ...
def tool(function: Any = None, /, **options: Unpack[Options]) -> Any:
    """Make a function a tool, described by its signature and docstring.

    Args:
        name: In place of the function's.
        description: In place of the docstring's.
        approval: `True`, or a function of `(ctx, args)` that says whether a person must approve this call.
        read_only: It changes nothing, so it may run beside others, and again after a crash.
        timeout: Seconds to wait for it.
        external: The function is never run. The session waits until someone gives the call's result.
        deferred: The model sees it only once it has found it with tool search, which lobes adds.
        definition: Keys of the API's tool definition, such as `strict`, merged over those that the signature gives.
            With `input_schema` or `type`, the function takes the arguments as one dict.
    """
    if unknown := options.keys() - Options.__annotations__:
        raise ConfigError(f"tool() has no option {min(unknown)}; it takes {', '.join(Options.__annotations__)}")
    if function is None:
        return functools.partial(tool, **options)
    # Renaming a tool, decorating it or fixing an argument must not drop its approval.
    if inner := next((layer for layer in layers(function) if isinstance(layer, FunctionTool)), None):
        if inner is function:
            function = inner.function
        options = {**inner.options(), **options}
    return FunctionTool(function, **options)
