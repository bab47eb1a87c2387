"""The answer that a run is after."""

from typing import Any, TypeVar

from .._util.jsonio import Json
from ..core.schema import Invalid, Output, shape_of
from ..loop import Check, Goal
from ..loop.goal import checked, run_check
from .launch import FINISHING

T = TypeVar("T")


class Answer(Goal[T]):
    """Text is the final reply. Any other type comes through Claude Code's finishing tool."""

    def __init__(self, output: Output[T], check: Check[T] | None = None) -> None:
        self._shape = shape_of(output)
        self.check = checked(check)
        if not self._shape.is_text:
            self.tool, self.schema, self.partial = FINISHING, self._shape.loose.schema, self._shape.loose.partial

    async def read(self, text: str, native: bool) -> T:
        if not text.strip():
            raise Invalid(["it is empty"])
        return await self._checked(text)

    async def take(self, args: Json) -> T:
        return await self._checked(self._shape.loose.take(args))

    async def _checked(self, output: Any) -> T:
        if self.check:
            await run_check(self.check, output)
        return output  # type: ignore[no-any-return]
