"""`Keeper`: what a row of a job writes to the store."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ..core.cost import NO_COST, NO_USAGE, ZERO, Charge
from ..errors import StoreError
from ..wire import Attempt
from .tape import Player

if TYPE_CHECKING:
    from .job import Job


class Keeper:
    """As a gate, it stores an attempt's worst case before that goes out, and the row's next save takes it back.

    So a request that is lost with its process still counts against the job's budget.
    """

    def __init__(self, job: "Job", digest: bytes, player: Player) -> None:
        self.reserved: Charge | None = None
        self._job, self._digest, self._player = job, digest, player

    async def enter(self, attempt: Attempt) -> None:
        await self.save(reserve=Charge(attempt.request.model.id, NO_USAGE, NO_COST, attempt.worst_case or ZERO))

    async def leave(self, attempt: Attempt) -> None:
        pass

    async def save(self, *, failed: bool = False, reserve: Charge | None = None) -> None:
        spent, reserved = self._player.spent, self.reserved
        changes = (reserved and replace(reserved, at_most=-reserved.at_most), reserve)
        self._player.spent, self.reserved = [], reserve
        try:
            await self._job.save(self._digest, self._player.tape, [*spent, *filter(None, changes)], failed)
        except StoreError:
            self._player.spent, self.reserved = spent, reserved
            raise
