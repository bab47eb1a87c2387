"""The runner that leaves the work to `lobes worker`."""

from .._util.jsonio import Json
from ..agent import Agent, Session
from ..panel import Decision, Panel
from ..workers.roster import Roster
from ..workers.temporal import HandOverError, Temporal
from .problems import Problem, logger
from .runner import LocalRunner


class TemporalRunner(LocalRunner):
    """Its sweep hands over the turns that were stored while Temporal was away, or by a server that then died."""

    def __init__(self, roster: Roster, max_running: int, temporal: Temporal) -> None:
        super().__init__(roster, max_running)
        self._temporal = temporal
        self._missed = False

    async def start(self, agent: Agent, session: Session, fresh: bool = False) -> None:
        try:
            await self._temporal.start("turn", agent.name, session.scope, session.id, session.turns, session.cursor)
        except HandOverError as error:
            logger.error("%s", error)
            self._missed = True

    async def _sweep(self, seen: dict[str, int] | None) -> dict[str, int]:
        """It backs off only from turns that Temporal has taken."""
        missed, self._missed = self._missed, False
        return await super()._sweep(None if missed else seen)

    async def _decide(self, panel: Panel, item: Json) -> Decision:
        id = await panel.submit(item)
        try:
            failure = await self._temporal.run("item", panel.name, id)
        except HandOverError as error:
            logger.error("%s", error)
            raise Problem(503, "worker_error", "the item is stored, and no worker took it: send it again") from None
        if failure:
            raise Problem(502, "worker_error", f"the item failed with {failure}: the worker's log has the cause")
        return await panel.get(id)
