"""What an agent knows about a scope, from one session to the next."""

import builtins
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from .._util.checks import whole_number
from .._util.jsonio import Json, clean
from .._util.sync import blocking
from ..errors import ConfigError, NotFoundError, ToolError
from ..loop import enclosing
from ..store import Store, Tx, check_key, memory, need_store
from ..store.memory import MAX_ID, Author, Fact
from ..tools import Context, Tool, tool
from .journal import SessionJournal

MAX_PAGE = 1_000
MAX_FACT_CHARS = 2_000
MAX_SHOWN_FACTS = 100
MAX_SHOWN_CHARS = 12_000
"""For each author. The model finds older facts with `recall`."""
MAX_RECALLED = 20
TOOL_NAMES = ("remember", "recall", "forget")

_BOTH: tuple[Author, ...] = ("owner", "model")


class Known(NamedTuple):
    """The newest facts of each author, oldest first, and the ids of some that no longer exist."""

    owner: list[Fact]
    model: list[Fact]
    gone: list[int]


class Memory:
    def __init__(self, agent: str, store: Store | None) -> None:
        self._agent = agent
        self._optional_store = store

    async def list(
        self, *, scope: str, query: str | None = None, limit: int = MAX_PAGE, before: int | None = None
    ) -> builtins.list[Fact]:
        """Newest first, from below the id `before`; or, with `query`, the best matches."""
        where, limit = self._where(scope), page_size(limit)
        if not isinstance(query, str | None):
            raise ConfigError(f"query must be text, not {type(query).__name__}")
        if query is not None:
            return await self._store.read(lambda tx: memory.search(tx, *where, query, limit))
        below = MAX_ID if before is None else min(MAX_ID, whole_number("before", before))
        return await self._store.read(lambda tx: memory.newest(tx, *where, _BOTH, limit, below))

    async def add(self, text: str, *, scope: str) -> Fact:
        """Add a fact as the agent's owner. It goes in the system prompt, so it must be text that you trust."""
        where, line = self._where(scope), _line(text, ConfigError)
        return await self._store.write(lambda tx: memory.add(tx, *where, "owner", line))

    async def delete(self, id: int, *, scope: str) -> builtins.list[str]:
        """Returns the sessions that saw the fact. Their logs hold it until they are erased."""
        where, id = self._where(scope), whole_number("a fact's id", id)

        def work(tx: Tx) -> builtins.list[str]:
            if (seen := memory.delete(tx, *where, id)) is None:
                raise NotFoundError(f"agent {self._agent!r} has no fact {id} in scope {scope!r}")
            return seen

        sessions = await self._store.write(work)
        await self._store.purge()
        return sessions

    list_sync = blocking(list)
    add_sync = blocking(add)
    delete_sync = blocking(delete)

    def tools(self, scope: str | None = None) -> builtins.list[Tool]:
        """The model's `remember`, `recall` and `forget`. Outside an Agent, as in a Repl, give the scope."""

        async def remember(ctx: Context[Any], fact: str) -> Json:
            """Save a fact for later conversations: one short statement that makes sense by itself."""
            where, line = self._where(scope or ctx.scope), _line(fact, ToolError)
            (saved,) = await self._act(where, lambda tx: [memory.add(tx, *where, "model", line)])
            return {"saved": saved.id}

        async def recall(ctx: Context[Any], query: str = "") -> Json:
            """Search your memory by words. With no query, list your newest notes."""
            where = self._where(scope or ctx.scope)

            def find(tx: Tx) -> builtins.list[Fact]:
                if query.strip():
                    return _bounded(memory.search(tx, *where, query, MAX_RECALLED))
                return _shown(tx, where, "model")

            return recalled(await self._act(where, find))

        async def forget(ctx: Context[Any], id: int) -> Json:
            """Delete a fact that you saved, when it is wrong or out of date, or you are asked to."""
            where = self._where(scope or ctx.scope)

            def drop(tx: Tx) -> builtins.list[Fact]:
                if (fact := memory.get(tx, *where, id)) is None:
                    raise ToolError(f"There is no fact {id}.")
                if fact.author != "model":
                    raise ToolError(f"Fact {id} is your owner's, and only they can delete it.")
                memory.delete(tx, *where, id)
                return []

            await self._act(where, drop)
            return {"forgotten": [id]}

        return [tool(remember), tool(recall, read_only=True), tool(forget)]

    async def known(self, scope: str | None, seen: Collection[int] = ()) -> Known:
        """What a prompt shows, and which of `seen` have been deleted."""
        where = self._where(scope)

        def work(tx: Tx) -> Known:
            owner, model = (_shown(tx, where, author) for author in _BOTH)
            unsure = set(seen) - {fact.id for fact in owner + model}
            return Known(owner, model, sorted(id for id in unsure if not memory.get(tx, *where, id)))

        return await self._store.read(work)

    async def _erase(self, scope: str) -> None:
        where = self._where(scope)
        await self._store.write(lambda tx: memory.erase_scope(tx, *where))
        await self._store.purge()

    @property
    def _store(self) -> Store:
        return need_store(self._optional_store, "memory")

    def _where(self, scope: str | None) -> tuple[str, str]:
        if scope is None:
            raise ConfigError('memory needs a scope, which says whose it is: pass scope="..."')
        return self._agent, check_key(scope, "scope")

    async def _act(self, where: tuple[str, str], work: Callable[[Tx], builtins.list[Fact]]) -> builtins.list[Fact]:
        """A tool's work. Inside a session it checks the claim, so that an erased scope is not written back."""
        run = enclosing()
        while run and run.writer is None:
            run = run.parent
        journal: SessionJournal | None = run.writer if run else None
        reader = journal.reader if journal and journal.claim.store.pool is self._store.pool else None
        if journal is None or reader is None or reader[:2] != where:
            return await self._store.write(work)

        def checked(tx: Tx) -> builtins.list[Fact]:
            journal.claim.check(tx)
            facts = work(tx)
            memory.sight(tx, *reader, (fact.id for fact in facts))
            return facts

        return await self._store.write(checked)


def recalled(facts: Iterable[Fact]) -> Json:
    return {"facts": [{"id": fact.id, "text": fact.text} for fact in facts]}


def page_size(limit: int) -> int:
    if whole_number("limit", limit) > MAX_PAGE:
        raise ConfigError(f"a page holds at most {MAX_PAGE:,} items: lower limit, and go on with before=")
    return limit


def _shown(tx: Tx, where: tuple[str, str], author: Author) -> list[Fact]:
    return _bounded(memory.newest(tx, *where, [author], MAX_SHOWN_FACTS))[::-1]


def _bounded(facts: list[Fact]) -> list[Fact]:
    chars = 0
    return [fact for fact in facts if (chars := chars + len(fact.text)) <= MAX_SHOWN_CHARS]


def _line(text: str, error: type[Exception]) -> str:
    if not isinstance(text, str) or not text.strip():
        raise error("a fact is text that is not blank")
    if len(text) > MAX_FACT_CHARS:
        raise error(f"a fact holds at most {MAX_FACT_CHARS:,} characters: split it")
    return " ".join(clean(text).split())
