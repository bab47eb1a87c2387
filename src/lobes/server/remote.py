"""`TemporalDispatcher`: leaves the work to `lobes worker`."""

from .._util.jsonio import Json
from ..agent import Agent, CannotResumeError, Session
from ..panel import Decision, Panel
from ..workers.roster import Roster
from ..workers.temporal import DeclinedError, HandOverError, Temporal
from .dispatch import Dispatcher
from .problems import Problem, logger


class TemporalDispatcher(Dispatcher):
    """Hands turns and items to Temporal. Its sweep finds the turns that Temporal has missed, or no worker took."""

    def __init__(self, roster: Roster, max_running: int, temporal: Temporal) -> None:
        super().__init__(roster, max_running)
        self._temporal = temporal
        self._missed = False

    async def start(self, agent: Agent, session: Session, new: bool = False) -> None:
        try:
            await self._temporal.start("turn", *_ids(session))
        except HandOverError as error:
            logger.error("%s", error)
            self._missed = True

    async def why_not_started(self, agent: Agent, session: Session) -> Problem | None:
        try:
            await self._temporal.run("turn", *_ids(session))
        except DeclinedError as error:
            status, type = (
                (409, "cannot_resume") if error.cause == CannotResumeError.__name__ else (503, "worker_error")
            )
            return Problem(status, type, f"{error}; it is still queued")
        except HandOverError:  # It is handed over when Temporal is back.
            pass
        return None

    async def _sweep(self, seen: dict[str, int] | None) -> dict[str, int]:
        """Sweep as usual, but back off only from turns that Temporal has taken."""
        missed, self._missed = self._missed, False
        return await super()._sweep(None if missed else seen)

    async def _decide(self, panel: Panel, item: Json) -> Decision:
        id = await panel.submit(item)
        try:
            failure = await self._temporal.run("item", panel.name, id)
        except DeclinedError as error:
            raise Problem(503, "worker_error", f"{error}; it is stored, so send it again") from None
        except HandOverError as error:
            logger.error("%s", error)
            raise Problem(503, "worker_error", "the item is stored, and no worker took it: send it again") from None
        if failure:
            raise Problem(502, "worker_error", f"the item failed with {failure}: the worker's log has the cause")
        return await panel.get(id)


def _ids(session: Session) -> tuple[str, str | None, str, int, str]:
    return session.agent, session.scope, session.id, session.turns, session.cursor
