"""Who pays: the one credential that Claude Code is given."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from .._util import redirect
from ..errors import ConfigError
from ..wire import Claude
from ..wire.route import Route

Billing: TypeAlias = Literal["api", "subscription"]

TOKEN_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"


@dataclass(frozen=True)
class Account:
    billing: Billing
    base_url: str | None
    credential: dict[str, str] = field(repr=False)
    """A variable and its secret value. Empty for the sign-in that Claude Code has stored."""

    def environment(self) -> dict[str, str]:
        address = {"ANTHROPIC_BASE_URL": self.base_url} if self.base_url else {}
        return address | (self.credential or _stored_sign_in())


def account_for(claude: Claude, billing: Billing, setup_token: str | None) -> Account:
    route = claude.route
    if route.client is not None and not redirect.current:
        raise ConfigError("Claude Code cannot use client=: give the Repl an api_key or auth_token, and a base_url")
    if billing == "subscription":
        # A key of its own keeps this route from looking at any that is set.
        _, url = Route("unused", None, route.base_url, None).address()
        token = setup_token or (redirect.current.api_key if redirect.current else os.environ.get(TOKEN_VARIABLE))
        return Account(billing, url, {TOKEN_VARIABLE: token.strip()} if token else {})
    key, url = route.address()
    if key is None:
        raise ConfigError(
            'no API key: set ANTHROPIC_API_KEY, or pass billing="subscription" to use your Claude Code sign-in'
        )
    is_token = key in (route.auth_token, os.environ.get("ANTHROPIC_AUTH_TOKEN")) and key != route.api_key
    return Account(billing, url, {"ANTHROPIC_AUTH_TOKEN" if is_token else "ANTHROPIC_API_KEY": key})


def _stored_sign_in() -> dict[str, str]:
    """Only the credentials are taken from the user's folder, where a refreshed token is saved too."""
    folder = os.environ.get("CLAUDE_CONFIG_DIR", "")
    if sys.platform == "darwin":  # The keychain is found through HOME, and its item is named after the folder.
        return {"CLAUDE_SECURESTORAGE_CONFIG_DIR": folder, "HOME": str(Path.home())}
    return {"CLAUDE_SECURESTORAGE_CONFIG_DIR": os.path.abspath(folder or Path.home() / ".claude")}
