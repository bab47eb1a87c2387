"""How the simulated API behaves. Each setting may be changed while it runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from .script import Request


@dataclass(frozen=True)
class RateLimit:
    """Token buckets for each model, which hold these amounts and refill in `per` seconds."""

    requests: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    per: float = 60


@dataclass
class Batches:
    delay: float = 0
    """Seconds until a batch ends."""
    expire: str | Callable[[Request], object] | None = None
    """The rows that expire, picked as by `when=`."""
    hidden_reads: int = 0
    """How many times a new batch is a 404 before it can be retrieved."""
    creation_faults: list[Literal["response_lost", "request_lost"]] = field(default_factory=list)
    """The next creations lose their connection: after the batch is made, or before."""


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    api_key: str | None = None
    """The only credential accepted. `None` accepts any."""
    record: bool = True
    """Whether `requests` keeps what was sent."""
    unknown_models: bool = False
    retired_models: bool = False
    foreign_signatures: bool = False
    """Whether thinking that another server signed is accepted, unchecked."""
    check_betas: bool = True
    """Whether a beta feature needs its `anthropic-beta` header."""
    old_account: bool = False
    """Whether stale thinking gets through on the models that check it by account."""
    context_window: int | None = None
    """In place of each model's own."""
    rate_limit: RateLimit | None = None
    batching: Batches = field(default_factory=Batches)
