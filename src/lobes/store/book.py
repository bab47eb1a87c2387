"""`Book`: the stored side of a ledger."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

from ..core.cost import Posting
from . import spend
from .engine import Store, transact
from .tx import Tx


class Book:
    """One account's postings on their way to the store. They wait here for the next commit that its owner makes."""

    def __init__(
        self, store: Store, account: spend.Account, account_now: Callable[[Tx], spend.Account] | None = None
    ) -> None:
        """`account_now` gives the account for a write without a claim, since an erased name must not return."""
        self.store, self.account = store, account
        self.unposted: list[Posting] = []
        self.advances: list[Posting] = []
        """Reservations that were stored before their requests were built, and so cost those no commit."""
        self._account_now = account_now
        self._lock = threading.Lock()  # A sync tool's nested calls come from its thread.

    def add(self, postings: Sequence[Posting]) -> None:
        with self._lock:
            self.unposted += postings

    def take_advance(self, model: str, if_lost: Decimal | None) -> Posting | None:
        """A stored reservation that can serve this request."""
        with self._lock:
            for at in range(len(self.advances) - 1, -1, -1):
                if self.advances[at].charge.model == model:
                    return self.advances.pop(at)
        return None

    def settle(self, reservation: Posting, charges: list[Posting]) -> None:
        self.add([reservation._replace(sign=-1), *charges])

    @contextlib.contextmanager
    def taking(self) -> Iterator[list[Posting]]:
        """The postings that wait, for a write made inside the block. If that fails, they wait again."""
        with self._lock:
            taken, self.unposted = self.unposted, []
        try:
            yield taken
        except BaseException:
            self.add(taken)
            raise

    def write(self, tx: Tx, postings: Sequence[Posting], is_new: bool = False) -> None:
        spend.post(tx, self.account, postings, is_new)

    async def reserve(self, reservation: Posting) -> None:
        """Store a reservation. If this raises, it is not in the account."""
        await self._commit([reservation], shield=False)

    async def reserve_patiently(self, reservation: Posting) -> None:
        """For a request made inside a tool, which giving up during an outage of the store would cut in half."""
        await self._commit([reservation], shield=False, patient=True)

    async def flush(self) -> None:
        """Store what waits. It needs no claim, since the money is spent whoever has the work now."""
        with self._lock:
            self.unposted += [advance._replace(sign=-1) for advance in self.advances]
            self.advances.clear()
        if self.unposted:
            await self._commit([], shield=True)

    async def _commit(self, more: list[Posting], shield: bool, patient: bool = False) -> None:
        def work(tx: Tx) -> None:
            spend.post(tx, self._account_now(tx) if self._account_now else self.account, [*taken, *more])

        with self.taking() as taken:
            if patient:
                await transact(self.store.pool, work, "write", patient=True)
            else:
                await self.store.write(work, shield=shield)
