"""`Message`: what a caller sends an agent."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from .._util.jsonio import Json
from ..core.log import Entry
from ..loop import History, log_of
from ..loop.inputs import Attachments, Briefs, read_briefs, read_content
from ..store import check_key


@dataclass(repr=False)
class Message:
    prompt: str
    attach: Attachments | None
    seed: tuple[Entry, ...]
    kept: Json
    """Stored with it, for whoever resumes its turn."""
    content: list[Json] = field(default_factory=list)
    """Filled in by `read`."""
    text: str = ""
    """The prompt as the hooks left it."""
    is_from_log: bool = False
    """The hooks have changed the prompt once already, and now can only refuse it."""

    @classmethod
    def of(
        cls,
        prompt: str,
        on: History | None = None,
        attach: Attachments | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        idempotency_key: str | None = None,
    ) -> "Message":
        key = None if idempotency_key is None else check_key(idempotency_key, "idempotency key")
        at = datetime.now(UTC).isoformat(timespec="seconds")
        kept = {"at": at, "key": key, "briefs": read_briefs(briefs) or None, "max_tokens": max_tokens}
        seed = tuple(Entry("user", content=it.content) if "key" in it.data else it for it in log_of(on))
        return cls(prompt, attach, seed, {name: it for name, it in kept.items() if it is not None})

    async def read(self, text: str, notice: Callable[[str], None]) -> None:
        self.text, self.content = text, await read_content(text, self.attach, notice)

    def new_session(self) -> str:
        """A retry with the same key finds the same session."""
        source = self.kept["key"].encode() if "key" in self.kept else os.urandom(16)
        return hashlib.sha256(source).hexdigest()[:20]
