"""What a caller tells the choice of cache marks, and what that gives back."""

from dataclasses import dataclass
from typing import NamedTuple

from .memory import Trail


@dataclass(slots=True)
class Reuse:
    """What a caller knows, beforehand, of which parts of its prompt will come again."""

    sender: str
    """Requests with one sender, such as an agent, learn from each other."""
    continues: bool = False
    """Whether the conversation is likely to go on after its first request."""
    waits: bool = False
    """Whether it may have to wait for a person's approval."""
    shared: int | None = None
    """How many of the message's first blocks other requests are known to have too, if the caller has looked."""
    trail: Trail | None = None
    ends: bool = False
    """Whether its messages will never be sent again, as when they are being summarised."""


class Marks(NamedTuple):
    """The lifetime to ask for at each place, or 0."""

    tools: int = 0
    system: int = 0
    previous: int = 0
    """Where the request before ended. A read looks back only 20 blocks, which may not reach it from the end."""
    blocks: tuple[tuple[int, int], ...] = ()
    """Attachments of the open message, each as its index and its lifetime."""
    end: int = 0

    @property
    def longest(self) -> int:
        return max(self.tools, self.system, self.previous, self.end, self.blocks[0][1] if self.blocks else 0)


NO_MARKS = Marks()
