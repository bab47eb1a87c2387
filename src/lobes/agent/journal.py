"""A session in the hands of its one writer."""

import contextlib
import functools
import itertools
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from .._util.jsonio import Json, clean, decode, encode
from ..core.cost import Charge, Posting, by_model
from ..core.episode import Episode, LazyEpisode
from ..core.log import Entry, held_calls, waiting_calls
from ..errors import LobesError, NotFoundError, StoreError
from ..loop import Journal, as_event
from ..store import Claim, Store, Tx, memory, sessions, spend
from ..store.book import Book
from ..store.sessions import Head, Key
from ..wire.caching.memory import MEMORY, Owner, Trail
from .recent import recent
from .resuming import CannotResumeError
from .window import Window, shifted

MAX_ERROR_CHARS = 1_000
UNSUMMED_TURNS = 32
"""The charges of older turns are summed in the session's row, so that reading its cost does not grow with it."""

_ENDINGS = ("done", "failed", "stopped", "cancelled")


class SessionJournal(Journal):
    """Commits entries and postings together, in a transaction that checks the claim."""

    owns_claim = True

    def __init__(
        self, key: Key, claim: Claim, head: Head | None, about: Json, stored: list[bytes], charges: list[Charge]
    ) -> None:
        self._window = Window(*about.get("window", ()))
        self.omitted = self._window.omitted
        kept = recent.take(key, stored, self.omitted)
        positions = map(self._window.position, itertools.count(known := len(kept.entries)))
        unread = sessions.verified_entries(key.name, stored[known:], positions)
        read = [shifted(entry, -self.omitted) for entry in read_log(key, unread)]
        self._kept = kept._replace(stored=list(stored), entries=kept.entries + read)
        super().__init__(self._kept.entries)
        self.transcripts = kept.transcripts
        self.held = about.pop("held", {})
        self._stored_held = set(self.held)
        self.key, self.root, self.claim = key, key, claim
        self.reader: Key | None = key if self.owns_claim else None
        """Whose memory it uses in this store, and the session that is recorded as having seen the facts."""
        self.id = head.id if head else None
        self.status: str | None = head.status if head else None
        self.about = about
        """Saved with each change of status."""
        self.turn: int = about.get("turns", 0)
        """The number of the last turn that is stored."""
        self.charges = charges
        """What that turn had cost when the session was taken."""
        self.book: Book | None = None
        self.trail = Trail(Owner(key.scope, key.name))
        self.with_last_commit: Callable[[Tx, int], None] | None = None
        """More to write in the commit of `close`. It is given the session's id."""
        self._committed = len(self.log)
        self._after_commit: list[Callable[[], None]] = []
        self._begun = self._marked_running = False
        self.reserve = self._reserve

    @property
    def has_dropped_results(self) -> bool:
        return not self.held.keys() <= self._stored_held

    def open_book(self, turn: int) -> Book:
        """The book of this turn, whose postings the commits from here on take along."""
        account = spend.Account("", "", *self.key, turn)
        self.book = Book(self.claim.store, account, functools.partial(_account_now, account))
        return self.book

    def stage(self, *entries: Entry, then: Callable[[], None] | None = None) -> None:
        self._begun = True
        self._after_commit += [then] if then else []
        self.log += entries

    async def append(self, *entries: Entry) -> None:
        if entries or self._committed < len(self.log):
            # What has already happened is recorded even under cancellation; what is about to is not.
            await self._commit(entries, shield=all(entry.kind != "started" for entry in entries))

    async def _reserve(self, reservation: Posting) -> None:
        await self._commit((), shield=False, reservations=[reservation])

    async def close(
        self, status: str, *entries: Entry, error: str | None = None, logged: bool = True, **ending: Any
    ) -> None:
        """The last write. A session with an undecided call waits, whatever else has happened."""
        if waits := [as_event(entry).to_json() for entry in waiting_calls([*self.log, *entries])]:
            status, error = "waiting", None
        elif logged and status in _ENDINGS:
            entries = (*entries, Entry("status", status=status, **({"error": error} if error else {}), **ending))
        if (window := self._window.narrowed(self.log)).omitted:
            self.about["window"] = window
        if self.trail.keys:
            self.about["cache"] = MEMORY.notes(self.trail)
        await self._commit(entries, shield=True, closing=(status, {"pending": waits, "error": error}))
        if self.owns_claim:
            recent.keep(self.key, self._kept)

    @contextlib.asynccontextmanager
    async def recording_failure(self) -> AsyncIterator[None]:
        """If the block raises after it has begun to write, record why and give the session up."""
        try:
            yield
        except BaseException as error:
            if self._begun:
                with contextlib.suppress(LobesError):  # The first error is the one to report.
                    await self._close_after(error)
            raise

    async def _close_after(self, error: BaseException) -> None:
        self._kept.transcripts.clear()  # They may hold half an entry, or one that will not be stored.
        if isinstance(error, CannotResumeError) or (
            isinstance(error, StoreError) and error.retryable
        ):  # Not its fault.
            return await self.close("queued")
        if isinstance(error, StoreError) and self.id is not None:  # What is staged may be what does not fit.
            del self.log[self._committed :], self._after_commit[:]
        return await self.close("failed" if isinstance(error, Exception) else "stopped", error=error_text(error))

    async def finish(self, output: Any, is_typed: bool) -> None:
        typed: Json = {}
        if is_typed:
            with contextlib.suppress(ValueError):  # A type of the caller's may have no JSON form.
                typed["output"] = decode(encode(output))
        await self.close("done", **typed)

    async def child(self, name: str, is_new: bool) -> "ChildJournal":
        assert self.id is not None
        key = (
            sessions.child_key(self.id, name) if self.owns_claim else self.key._replace(name=f"{self.key.name}/{name}")
        )

        def work(tx: Tx) -> tuple[Head | None, list[bytes]]:
            return (head, sessions.entry_rows(tx, head)) if (head := sessions.find(tx, key)) else (None, [])

        head, stored = (None, []) if is_new else await self.claim.store.read(work)
        about = decode(head.about) if head else {}
        child = ChildJournal(key, self.claim, head, about, stored, child_charges(about))
        child.book, child.root = self.book, self.root
        return child

    def _update_about(self, new: Sequence[Entry], reservations: Sequence[Posting]) -> bool:
        """Bring `about` up to date for a commit, and say whether it has to be saved."""
        return False

    def episode(self) -> Episode:
        if not self.omitted:
            return super().episode()
        return stored_episode(self.claim.store, self.key, self.id, self.length)

    async def _commit(
        self,
        entries: Sequence[Entry],
        shield: bool,
        reservations: Sequence[Posting] = (),
        closing: tuple[str, Json] | None = None,
    ) -> None:
        new, first, book = [*self.log[self._committed :], *entries], self.omitted + self._committed, self.book
        encoded = [shifted(entry, self.omitted).dumps() for entry in new]
        asked = [(seq, entry.data.get("key", "")) for seq, entry in enumerate(new, first) if entry.kind == "user"]
        turns = [(number, *message) for number, message in enumerate(asked, self.turn + 1)]
        seen = [id for entry in new for id in entry.data.get("facts", ())]
        held = held_calls([*self.log, *entries]) if self.held and self.owns_claim else set()
        has_news = self._update_about(new, reservations) or held != self._stored_held
        status, ending = closing or ("running" if turns or has_news or not self._marked_running else "", None)
        state = {"turns": self.turn + len(turns), "pending": [], "error": None} | (ending or {})
        if held:
            state["held"] = {id: self.held[id] for id in held}
        about = encode(self.about | state) if status else b""

        def work(tx: Tx) -> tuple[int, list[bytes]]:
            (self.claim.release if closing and self.owns_claim else self.claim.check)(tx)
            id = sessions.save(tx, self.key, status, about, self.id) if status else self.id
            assert id is not None
            if book:
                book.write(tx, [*postings, *reservations], is_new=bool(turns))
            rows = sessions.append(tx, id, first, encoded)
            if turns:
                sessions.add_turns(tx, id, turns)
            if self.reader and not self.owns_claim and not self._marked_running:
                memory.add_child(tx, self.root.agent, self.root.scope, self.reader.agent)
            if seen and self.reader:
                memory.sight(tx, *self.reader, seen)
            if closing and self.with_last_commit:
                self.with_last_commit(tx, id)
            return id, rows

        with book.taking() if book else contextlib.nullcontext(list[Posting]()) as postings:
            self.id, rows = await self.claim.store.write(work, shield=shield)
        self.log += entries
        self._kept.stored.extend(rows)
        self.turn, self.status, self._committed = self.turn + len(turns), status or self.status, len(self.log)
        self._begun = self._marked_running = not closing
        self._stored_held = held
        while self._after_commit:
            self._after_commit.pop(0)()


class ChildJournal(SessionJournal):
    """A child's session. It is written under the root's claim, and its requests go on the root's account."""

    owns_claim = False

    def _update_about(self, new: Sequence[Entry], reservations: Sequence[Posting]) -> bool:
        charges = [*(self.ledger.charges if self.ledger else self.charges), *(it.charge for it in reservations)]
        self.about.pop("window", None)  # It has one turn, which is read whole.
        self.about["charges"] = [it.to_json() for it in (by_model(charges) if len(charges) > 2 else charges)]
        self.about["steps"] = steps_in(self.log[: self._committed]) + steps_in(new)
        return True


def steps_in(entries: Sequence[Entry]) -> int:
    """How far a turn has come, in a count that starting a call again does not raise."""
    return sum(entry.kind in ("reply", "result") for entry in entries)


def child_charges(about: Json) -> list[Charge]:
    return [Charge.from_json(charge) for charge in about.get("charges", ())]


@contextlib.asynccontextmanager
async def holding(store: Store, key: Key, by_force: bool = False) -> AsyncIterator[SessionJournal]:
    """Claim the session and read what a turn needs of it. The block is interrupted if the claim is lost."""
    async with sessions.claim_on(store, key) as claim, claim.interrupting():

        def work(tx: Tx) -> tuple[Head | None, Json, list[bytes], list[Charge]]:
            if (head := sessions.take(tx, key, claim, by_force)) is None:
                return None, {}, [], []
            about = decode(head.about)
            start, also = Window(*about.get("window", ()))
            return head, about, sessions.entry_rows(tx, head, start, also=also), _last_charges(tx, key, about)

        journal = SessionJournal(key, claim, *await store.write_claim(work))
        try:
            yield journal
        finally:
            if journal.has_dropped_results:
                await store.empty_log()


def _account_now(account: spend.Account, tx: Tx) -> spend.Account:
    """Where an erase has moved the account's reservations, if it has."""
    if sessions.exists(tx, Key(account.agent, account.scope, account.session)):
        return account
    nameless = spend.Account(agent=account.agent, scope=account.scope)
    return nameless if spend.charges(tx, nameless) else spend.Account(agent=account.agent)


def summed_charges(about: Json) -> tuple[int, list[Charge]]:
    """How many of a session's turns have their charges summed in its row, and those sums."""
    turns, sums = about.get("summed", (0, ()))
    return turns, [Charge.from_json(charge) for charge in sums]


def _last_charges(tx: Tx, key: Key, about: Json) -> list[Charge]:
    """The last turn's. Now and then it adds those of earlier turns to the sums in `about`."""
    turn, (summed, sums) = about["turns"], summed_charges(about)
    is_due = turn - summed > UNSUMMED_TURNS
    charges = spend.session_charges(tx, *key, since=summed + 1 if is_due else turn)
    if is_due:
        sums += [charge for number, some in charges.items() if number < turn - 1 for charge in some]
        about["summed"] = turn - 2, [charge.to_json() for charge in by_model(sums)]
    return charges.get(turn, [])


def stored_episode(store: Store, key: Key, id: int | None, length: int) -> Episode:
    """The first `length` entries of a session, which are read when they are first used."""

    def work(tx: Tx) -> list[bytes]:
        if (head := sessions.find(tx, key)) is None or head.id != id:
            raise no_session(key)
        return sessions.entries(tx, head, stop=length)

    return LazyEpisode(lambda: tuple(read_log(key, store.pool.wait_for(work, "read"))))


def read_log(key: Key, stored: list[bytes]) -> list[Entry]:
    try:
        return [Entry.loads(entry) for entry in stored]
    except ValueError as error:
        raise StoreError(f"the log of session {key.name!r} is damaged: {error}") from None


def no_session(key: Key) -> NotFoundError:
    where = f"in scope {key.scope!r}" if key.scope else "without a scope"
    return NotFoundError(f"agent {key.agent!r} has no session {key.name!r} {where}")


def error_text(error: BaseException) -> str | None:
    """What may be stored of an error. Only our own are known to hold no secret."""
    if isinstance(error, LobesError):
        return str(clean(str(error)[:MAX_ERROR_CHARS]))
    return type(error).__name__ if isinstance(error, Exception) else None
