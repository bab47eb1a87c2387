"""`Result`: a whole, validated answer and its bill."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Protocol

from typing_extensions import TypeVar

from .._util.jsonio import Json, decode, encode
from ..events import Citation
from .cost import Cost, Usage
from .episode import Episode

T_co = TypeVar("T_co", covariant=True, default=str)


class OutputFile(Protocol):
    """A file that code execution made. It stays with the API until it is read."""

    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    async def read(self) -> bytes: ...
    async def save(self, folder: str | os.PathLike[str]) -> Path: ...
    def read_sync(self) -> bytes: ...
    def save_sync(self, folder: str | os.PathLike[str]) -> Path: ...


@dataclass(frozen=True, slots=True)
class Result(Generic[T_co]):
    output: T_co
    episode: Episode
    usage: Usage
    cost: Cost
    model: str
    """The model that answered."""
    elapsed: float
    """Seconds."""
    notices: tuple[str, ...] = ()
    """What happened that the caller may want to know: a fallback used, thinking dropped."""
    session: str | None = None
    """From an Agent."""
    series: tuple[Episode, ...] | None = None
    """From a Repl: one episode for each context window."""
    changed: tuple[str, ...] = ()
    """From `Repl.act`: the files that changed, relative to `cwd`."""
    cost_by_model: dict[str, Cost] = field(default_factory=dict, hash=False)
    """From a Repl: the parts of `cost`, by model id."""
    citations: tuple[Citation, ...] = ()
    files: tuple[OutputFile, ...] = ()
    """What code execution made in this turn."""

    def to_json(self) -> Json:
        """All but the history."""
        by_model = {model: cost.to_json() for model, cost in self.cost_by_model.items()}
        return {
            "output": decode(encode(self.output)),
            "model": self.model,
            "usage": self.usage.to_json(),
            "cost": self.cost.to_json(),
            "elapsed": round(self.elapsed, 3),
            "notices": list(self.notices),
            "citations": [citation.to_json() for citation in self.citations],
            "files": [{"id": file.id, "name": file.name} for file in self.files],
            **({} if self.session is None else {"session": self.session}),
            **({} if self.series is None else {"changed": list(self.changed), "cost_by_model": by_model}),
        }
