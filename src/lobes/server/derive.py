"""`derived_from`: gives a response model the fields of the value that it describes."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from pydantic import BaseModel, Field, create_model

Model = TypeVar("Model", bound=type[BaseModel])

_AS_JSON: dict[Any, Any] = {Decimal: Annotated[str, Field(description="An exact decimal.")], datetime: str}
"""What `to_json` makes of a type. Each value's class is added with its first model."""


def derived_from(
    value: type, *, plus: Iterable[str] = (), without: Iterable[str] = (), notes: Mapping[str, str] | None = None
) -> Callable[[Model], Model]:
    """Add a dataclass's fields to a model, each with the type that it has in JSON.

    Args:
        plus: Properties of the value that are fields too.
        without: Fields that a response does not show.
        notes: Descriptions of fields, for the OpenAPI document.
    """

    def derive(model: Model) -> Model:
        hints, skipped = get_type_hints(value), {*without, *cast(type[BaseModel], model).model_fields}
        types = {field.name: hints[field.name] for field in dataclasses.fields(value)}
        for name in plus:
            getter = getattr(value, name)
            types[name] = get_type_hints(getter.fget if isinstance(getter, property) else getter.func)["return"]
        fields: dict[str, Any] = {
            name: (_as_json(hint), Field(description=notes[name]) if notes and name in notes else ...)
            for name, hint in types.items()
            if name not in skipped
        }
        derived = create_model(
            model.__name__, __base__=model, __doc__=model.__doc__, __module__=model.__module__, **fields
        )
        _AS_JSON.setdefault(value, derived)
        return cast(Model, derived)

    return derive


def _as_json(hint: Any) -> Any:
    origin, args = get_origin(hint), get_args(hint)
    if origin in (list, tuple):
        return list[_as_json(args[0])]  # type: ignore[misc]
    if origin in (Union, UnionType):
        either = functools.reduce(operator.or_, map(_as_json, args))
        return Annotated[either, Field(discriminator="type")] if all(map(dataclasses.is_dataclass, args)) else either
    return _AS_JSON[hint] if dataclasses.is_dataclass(hint) else _AS_JSON.get(hint, hint)
