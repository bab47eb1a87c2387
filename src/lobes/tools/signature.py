"""Reading a function: what the model is told of it, and how the model's arguments become a call."""

import contextlib
import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from enum import Enum
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NotRequired, Union, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from .._util.jsonio import Json
from ..core.schema import Invalid, Shape, shape_of
from ..errors import ConfigError
from .arguments import Arguments, as_object, from_schema, invalid_arguments
from .base import Context
from .calling import layers
from .definitions import built_in_type

# A paragraph that is not indented, a section's heading or a parameter's entry.
_PROSE = re.compile(r"(?![\w ]+:?\n(?:\s|---)|\w+ :)[^\s:@]")


class Signature:
    def __init__(self, function: Callable[..., Any], name: str | None, definition: Json) -> None:
        """With a schema or a type in `definition`, the function takes all the arguments as one dict."""
        self._strict = bool(definition.get("strict"))
        self._takes_dict = "input_schema" in definition or built_in_type(definition) is not None
        self._arguments: Arguments | None = None
        *wrappers, source = layers(function)
        fixed = {key for layer in wrappers if isinstance(layer, functools.partial) for key in layer.keywords}
        self.name: str = name or getattr(source, "__name__", type(source).__name__)
        if self.name == "<lambda>":
            raise ConfigError("a lambda has no name: use lobes.tool(..., name=...)")
        try:
            self._read(function, source, fixed)
            if "input_schema" in definition:
                self._arguments = from_schema(definition["input_schema"], self._strict)
        except ConfigError as error:
            raise ConfigError(f"tool {self.name}: {error}") from None
        self.schema = self._arguments.schema if self._arguments else None
        if self.schema and not self._takes_dict:
            self.schema = {key: value for key, value in self.schema.items() if key != "title"}

    def _read(self, function: Callable[..., Any], source: Any, fixed: set[str]) -> None:
        body = source if inspect.isroutine(source) or inspect.isclass(source) else type(source).__call__
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise ConfigError("it yields, and a tool must return its result")
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            raise ConfigError("it has no signature: wrap it in a function") from None
        self.is_unbound_method = bool(parameters) and parameters[0].name in ("self", "cls") and _is_in_class(source)
        # What a partial has fixed is the program's choice: the model neither sees nor overrides it.
        self._parameters = [p for p in parameters[self.is_unbound_method :] if p.name not in fixed]
        self.description, notes = _read_docstring(
            inspect.getdoc(source) if body is source else body.__doc__ or source.__doc__
        )

        names = _namespace(body)
        self._contexts: set[str] = set()
        self._defaults: dict[str, Any] = {}
        fields, hints = {}, {}
        for parameter in self._parameters:
            if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                if self._takes_dict:
                    continue
                raise ConfigError(f"{parameter.replace(annotation=Parameter.empty)} cannot be described to the model")
            hint = hints[parameter.name] = _hint(parameter, names)
            if _is_context(hint):
                self._contexts.add(parameter.name)
                continue
            fields[parameter.name] = _field(hint, parameter.default, notes.get(parameter.name))
            if parameter.default is not Parameter.empty and not isinstance(parameter.default, FieldInfo):
                self._defaults[parameter.name] = parameter.default
        if self._takes_dict:
            # Any other parameter keeps its default.
            needed = [name for name in fields if name not in self._defaults] or list(fields)[:1]
            if len(needed) != 1 or not _is_dict(hints[needed[0]]):
                raise ConfigError("with input_schema or a type in its definition, it takes the arguments as one dict")
            self._dict_parameter = needed[0]
            return
        try:
            shape = _shape(fields)
        except ConfigError as error:
            raise _blame(fields) or error from None
        self._arguments = Arguments(shape.loose.schema, lambda: shape.loose, shape if self._strict else None)

    def validate(self, args: Json) -> dict[str, Any]:
        """By parameter name with defaults filled in, or else the one dict."""
        try:
            if self._takes_dict:
                args = as_object(args)
            given = self._arguments.take(args) if self._arguments else args
            if spoilt := [name for name, value in given.items() if _holds_nan(value)]:
                raise Invalid(f"{name}: NaN is not a number" for name in spoilt)
            return given if self._takes_dict else {**self._defaults, **given}
        except Invalid as invalid:
            raise invalid_arguments(invalid) from None

    def arrange(self, ctx: Context[Any], args: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        if self._takes_dict:
            args = {**self._defaults, self._dict_parameter: args}
        named = {**args, **dict.fromkeys(self._contexts, ctx)}
        return [named.pop(p.name) for p in self._parameters if p.kind is Parameter.POSITIONAL_ONLY], named


def _is_dict(hint: Any) -> bool:
    """Whether a parameter of this type could be given a dict. Only a class can be told not to."""
    kind = get_origin(hint) or hint
    return kind in (Any, object, Annotated, UnionType) or not isinstance(kind, type) or issubclass(kind, Mapping)


def _holds_nan(value: Any) -> bool:
    """pydantic reads "nan" as a float, which would pass under any limit that an approval rule sets."""
    if isinstance(value, BaseModel):
        value = [getattr(value, name) for name in value.model_fields_set]
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_holds_nan, value))
    return isinstance(value, float) and value != value


def _is_in_class(function: Any) -> bool:
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(owner) and not owner.endswith("<locals>")


def _read_docstring(text: str | None) -> tuple[str, dict[str, str | None]]:
    """The description, and a note for each parameter."""
    text = inspect.cleandoc(text or "")
    parsed = docstring_parser.parse(text)
    paragraphs = [(parsed.description or "").strip()]
    notes = {}
    for section in parsed.meta:
        if isinstance(section, docstring_parser.DocstringParam):
            notes[section.arg_name] = section.description
        elif section.description and not isinstance(section, docstring_parser.DocstringRaises):
            paragraphs.append(f"{section.args[0].capitalize()}: {section.description}")
    # The parser drops prose that follows a section, and that is where warnings often stand.
    kept = " ".join(" ".join(filter(None, [*paragraphs, *notes.values()])).split())
    paragraphs += [part for part in text.split("\n\n")[1:] if _PROSE.match(part) and " ".join(part.split()) not in kept]
    return "\n\n".join(filter(None, paragraphs)), notes


def _namespace(function: Any) -> dict[str, Any]:
    """The names that annotations in strings can mean: the module's, and those of the scopes still defining it."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    module_names = getattr(function, "__globals__", None) or getattr(module, "__dict__", {})
    names: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is module_names and function.__qualname__.startswith(frame.f_code.co_qualname + "."):
            names = {**frame.f_locals, **names}
    return {**module_names, **names}


def _hint(parameter: Parameter, names: dict[str, Any]) -> Any:
    def resolve(annotation: Any) -> Any:
        return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), names, include_extras=True)["it"]

    annotation = parameter.annotation
    if annotation is Parameter.empty:
        if parameter.name == "ctx":
            raise ConfigError("annotate ctx as lobes.Context, or the model would be asked to fill it in")
        return Any
    if _is_context(annotation):
        return Context
    with contextlib.suppress(Exception):
        # The type of `deps` is never needed, and is often imported only for type checkers.
        if isinstance(annotation, str) and resolve(annotation.strip("'\"").partition("[")[0]) is Context:
            return Context
    try:
        return resolve(annotation)
    except Exception as error:
        raise ConfigError(f"cannot resolve the type of {parameter.name}: {error}") from None


def _is_context(hint: Any) -> bool:
    origin = get_origin(hint)
    if origin in (Annotated, Union, UnionType):
        return any(map(_is_context, get_args(hint)))
    return (origin or hint) is Context


def _field(hint: Any, default: Any, note: str | None) -> Any:
    if get_origin(hint) is Annotated:
        note = next((item for item in get_args(hint)[1:] if isinstance(item, str)), note)
    if note and not FieldInfo.from_annotation(hint).description:
        hint = Annotated[hint, Field(description=note)]
    if default is Parameter.empty:
        return hint
    if isinstance(default, FieldInfo):
        return Annotated[hint, default]
    shown = default.value if isinstance(default, Enum) else default
    if isinstance(shown, str | int | float):
        hint = Annotated[hint, Field(json_schema_extra={"default": shown})]
    return NotRequired[hint]


def _shape(fields: dict[str, Any]) -> Shape[Any]:
    # Unlike a model, a TypedDict reserves no names.
    arguments = TypedDict("Arguments", fields)  # type: ignore[misc]
    # An approver is shown an aliased argument under its parameter's name, and gives it back so.
    return shape_of(with_config(ConfigDict(extra="forbid", validate_by_name=True))(arguments))


def _blame(fields: dict[str, Any]) -> ConfigError | None:
    for name, hint in fields.items():
        try:
            _shape({name: hint})
        except ConfigError as error:
            why = str(error).partition(": ")[2].partition(". ")[0]
            return ConfigError(f"the model cannot supply {name} ({why}): pass it in deps, or change its type")
    return None
