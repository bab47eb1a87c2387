"""The workflow that carries work to a worker, and the client that starts it.

Temporal is told only a kind of work and its ids. An activity returns "done", "again", an exception's class name, or
"declined:" and such a name.
"""

import asyncio
import hashlib
from datetime import timedelta
from typing import Any, Literal, Self, TypeAlias

from temporalio import workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from .._util.jsonio import encode
from ..errors import ConfigError, LobesError, NotFoundError

Kind: TypeAlias = Literal["turn", "item", "shard"]

QUEUES: dict[Kind, str] = {"turn": "lobes", "item": "lobes", "shard": "lobes-jobs"}
"""Shards are long, and must not keep turns waiting."""
DONE, AGAIN = "done", "again"
"""The second is for work that a worker hands back because it is stopping, or its store was away."""
DECLINED = "declined:"
"""For work that this worker cannot do, and another may."""
DECLINE_PAUSES = (0,) * 10 + (1,) * 4
"""Seconds before each further offer of declined work. After the last, whoever waits for it is told."""

SILENCE = timedelta(seconds=10)
"""After so long without a heartbeat, or the answer to a call, the other side counts as gone."""
LONGEST = timedelta(days=30)
RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=30), maximum_attempts=20)
"""Only the death of a worker uses up an attempt, so that work that kills workers is given up."""


@workflow.defn(name="lobes", sandboxed=False)
class Work:
    @workflow.run
    async def run(self, kind: str, ids: list[Any]) -> str:
        pauses = iter(DECLINE_PAUSES)
        while True:
            outcome: str = await workflow.execute_activity(
                kind, ids, start_to_close_timeout=LONGEST, heartbeat_timeout=SILENCE, retry_policy=RETRIES
            )
            if outcome.startswith(DECLINED) and (pause := next(pauses, None)) is not None:
                if pause:
                    await asyncio.sleep(pause)
            elif outcome != AGAIN:
                return outcome


class HandOverError(LobesError):
    """Temporal is out of reach, or has given the work up. The store still has it."""


class DeclinedError(HandOverError):
    """Every worker that was offered the work declined it. `cause` is the class of the last one's error."""

    def __init__(self, kind: Kind, cause: str) -> None:
        super().__init__(f"no worker took the {kind}: {_CAUSES.get(cause, cause)} (the workers' logs have the details)")
        self.cause = cause


_CAUSES = {
    "NotFoundError": "it is not in the workers' store, so give them the same --store",
    "NotServedError": "the workers' folder has no such agent or panel",
    "CannotResumeError": "the workers lack a tool, an output type, a check or the deps that it needs",
    "StoreError": "the workers' store failed",
}


class Temporal:
    """A connection to a Temporal server."""

    def __init__(self, client: Client) -> None:
        self.client = client

    @classmethod
    async def connect(cls, address: str) -> Self:
        """The namespace, API key and TLS come from the usual TEMPORAL_* variables."""
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal()) or set(host) & set("/@ "):
            raise ConfigError("--temporal takes a host and a port, such as localhost:7233")
        try:
            settings = ClientConfig.load_client_connect_config(disable_file=True)
            settings["target_host"] = address
            client = await Client.connect(**settings)
            asked = DescribeNamespaceRequest(namespace=client.namespace)
            await client.workflow_service.describe_namespace(asked, timeout=SILENCE)
        except (RuntimeError, ValueError, RPCError) as error:
            cause = "no server answers there" if "ConnectError" in str(error) else error
            raise HandOverError(f"cannot use Temporal at {address}: {cause}") from None
        return cls(client)

    async def start(self, kind: Kind, *ids: str | int | None) -> WorkflowHandle[Work, str]:
        """Start a workflow for this work, or return the one that is under way with the same ids."""
        try:
            return await self.client.start_workflow(
                Work.run,
                args=[kind, ids],
                id=f"{kind}-{hashlib.sha256(encode(ids)).hexdigest()[:32]}",
                task_queue=QUEUES[kind],
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=SILENCE,
            )
        except RPCError as error:
            raise HandOverError(f"Temporal did not take the {kind}: {error}") from None

    async def run(self, kind: Kind, *ids: str | int | None) -> str | None:
        """Start the work, and wait for it. Returns the name of the error that ended it, if one did."""
        handle = await self.start(kind, *ids)
        try:
            outcome = await handle.result()
        except (RPCError, WorkflowFailureError) as error:
            raise HandOverError(f"Temporal did not see {handle.id} through: {error}") from None
        if kind == "shard" and outcome == DECLINED + NotFoundError.__name__:
            return None  # Its job sees the prompts that are left, and names the store.
        if outcome.startswith(DECLINED):
            raise DeclinedError(kind, outcome.removeprefix(DECLINED))
        return None if outcome == DONE else outcome
