"""How the simulated API behaves. Each setting may be changed while it runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from .script import Failure, Reply, Request, When

Platform: TypeAlias = Literal["anthropic", "bedrock", "vertex", "foundry"]


@dataclass(frozen=True)
class RateLimit:
    """Token buckets for each model, which refill at these rates a minute."""

    requests: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    burst: float = 60
    """How many seconds' worth a bucket holds."""


@dataclass
class Batches:
    delay: float = 0
    """Seconds until a batch ends."""
    expire: When = None
    """The rows that expire, picked as by `when=`."""
    hidden_reads: int = 0
    """How many times a new batch is a 404 before it can be retrieved."""
    queue_limit: int = 200_000
    """How many requests all the unfinished batches may hold together."""
    creation_faults: list[Failure | Literal["response_lost"]] = field(default_factory=list)
    """For the next creations: a failure that makes no batch, or a connection lost after the batch is made."""


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    api_key: str | None = None
    """The only credential accepted. `None` accepts any."""
    record: bool = True
    """Whether `requests` keeps what was sent."""
    platform: Platform = "anthropic"
    """Whose limits, model ids and error bodies apply."""
    unknown_models: bool = False
    retired_models: bool = False
    foreign_signatures: bool = False
    """Whether another server's thinking, containers and file ids are accepted, unchecked."""
    check_betas: bool = True
    """Whether a beta feature needs its `anthropic-beta` header."""
    old_account: bool = False
    """Whether stale thinking gets through on the models that check it by account."""
    context_window: int | None = None
    """In place of each model's own."""
    summary: str | Callable[[Request], str | Reply | Failure] = "This is a simulated summary of the conversation."
    """What a compaction request gets. It takes nothing from the script."""
    rate_limit: RateLimit | None = None
    batching: Batches = field(default_factory=Batches)
