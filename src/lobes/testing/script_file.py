"""A script kept as JSON, for clients that are not Python."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    Tag,
    TypeAdapter,
    ValidationError,
)

from .._util.files import read_text
from .._util.pasted import plain_json, unfenced
from ..errors import ConfigError
from .scripting import Call
from .server.script import Failure, Fault, Json, Reply
from .simulator import Simulator


class Step(BaseModel):
    model_config = ConfigDict(extra="forbid")
    when: str | None = None
    times: PositiveInt | None = 1
    delay: NonNegativeFloat = 0


class ReplyStep(Step):
    reply: Any
    stop_reason: str | None = None
    pace: NonNegativeFloat = 0
    fault: Fault | None = None

    def answer(self) -> Reply:
        return Reply(self.reply, stop_reason=self.stop_reason, delay=self.delay, pace=self.pace, fault=self.fault)


class CallStep(Step):
    call: str
    args: Json = {}

    def answer(self) -> Reply:
        return Reply(Call(self.call, **self.args), delay=self.delay)


class FailStep(Step):
    fail: Annotated[int, Field(ge=400, le=599)] | Literal["drop", "stall"]
    message: str | None = None
    retry_after: NonNegativeFloat | None = None
    code: str | None = None

    def answer(self) -> Failure:
        return Failure(self.fail, self.message, retry_after=self.retry_after, code=self.code, delay=self.delay)


def _kind(step: Any) -> str | None:
    return next((kind for kind in ("reply", "call", "fail") if isinstance(step, dict) and kind in step), None)


STEPS = TypeAdapter(
    list[
        Annotated[
            Annotated[ReplyStep, Tag("reply")] | Annotated[CallStep, Tag("call")] | Annotated[FailStep, Tag("fail")],
            Discriminator(_kind, custom_error_type="kind", custom_error_message='needs "reply", "call" or "fail"'),
        ]
    ]
)


def load_script(simulator: Simulator, path: Path) -> None:
    try:
        steps = STEPS.validate_json(plain_json(unfenced(read_text(path))))
    except ValidationError as error:
        first = error.errors()[0]
        place = [f"step {int(index) + 1}" for index in first["loc"][:1]] + list(map(str, first["loc"][2:3]))
        raise ConfigError(": ".join([str(path), *place, first["msg"]])) from None
    for step in steps:
        simulator.reply(step.answer(), step.when, times=step.times)
