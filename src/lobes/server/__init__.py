"""The HTTP API and the console. The store is the only record, so any process on it can take any request."""

from .tokens import revoke, revoke_sync, token, token_sync

__all__ = ["revoke", "revoke_sync", "token", "token_sync"]
