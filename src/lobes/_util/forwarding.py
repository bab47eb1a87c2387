"""Offering another object's method as one's own."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def forwarded(
    attribute: str, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    """A method that calls `method` on one of its object's attributes, and has the same signature and docstring."""

    @functools.wraps(method)
    async def forward(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await method(getattr(self, attribute), *args, **kwargs)

    return forward
