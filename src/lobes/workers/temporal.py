"""All that Temporal is told: a kind of work and its ids. It answers with a word of ours, or an error's class."""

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
from ..errors import ConfigError, LobesError

Kind: TypeAlias = Literal["turn", "item", "shard"]

QUEUES: dict[Kind, str] = {"turn": "lobes", "item": "lobes", "shard": "lobes-jobs"}
"""Shards are long, and must not keep turns waiting."""
DONE, AGAIN = "done", "again"
"""The second is for work that a worker hands back as it stops, which is not a failure."""

SILENCE = timedelta(seconds=10)
"""After so long without a heartbeat, or the answer to a call, the other side counts as gone."""
LONGEST = timedelta(days=30)
RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=30), maximum_attempts=20)


@workflow.defn(name="lobes", sandboxed=False)
class Work:
    @workflow.run
    async def run(self, kind: str, ids: list[Any]) -> str:
        outcome = AGAIN
        while outcome == AGAIN:
            outcome = await workflow.execute_activity(
                kind, ids, start_to_close_timeout=LONGEST, heartbeat_timeout=SILENCE, retry_policy=RETRIES
            )
        return outcome


class HandOverError(LobesError):
    """Temporal is out of reach, or has given the work up. The store still has it."""


class Temporal:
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
        """Work with these ids that is under way is not started again."""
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
            return None if (outcome := await handle.result()) == DONE else outcome
        except (RPCError, WorkflowFailureError) as error:
            raise HandOverError(f"Temporal did not see {handle.id} through: {error}") from None
