"""The names that users give to sessions, scopes, agents, panels, items and jobs."""

import re

from ..errors import ConfigError

MAX_KEY_BYTES = 800  # Three keys fit in one PostgreSQL index entry.
NO_SCOPE = ""
"""How the absence of a scope is stored. No real key is empty."""

_UNFIT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def check_key(key: object, what: str) -> str:
    """`check_key(session, "session id")` returns the key unchanged, since mending one could merge it with another."""
    if not isinstance(key, str):
        raise ConfigError(f"the {what} must be a string, not {type(key).__name__}")
    if not key:
        raise ConfigError(f"the {what} is empty")
    if len(key) > MAX_KEY_BYTES or len(key.encode(errors="replace")) > MAX_KEY_BYTES:
        raise ConfigError(f"the {what} is longer than {MAX_KEY_BYTES} bytes")
    if unfit := _UNFIT.search(key):
        raise ConfigError(f"the {what} holds U+{ord(unfit[0]):04X}, which is not printable")
    return str.__str__(key)  # The value of a string enum, not its name.


def scope_key(scope: str | None) -> str:
    return NO_SCOPE if scope is None else check_key(scope, "scope")
