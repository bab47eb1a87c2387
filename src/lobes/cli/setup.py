"""`lobes setup`."""

import json
import sys
from typing import Any
from urllib.parse import quote

import click

from .._util.jsonio import Json
from .._util.sync import run
from ..errors import APIError, ConfigError
from ..wire import Claude
from ..wire.route import SETUP_TOKEN_PREFIX
from ..wire.transport import ANTHROPIC
from . import common
from .common import remark
from .settings import CREDENTIALS, config_path, home, model_name, read_config, settings

CHECK_SECONDS = 20
KEY_PREFIX = "sk-ant-"
_PLAIN = ("model", "max_tokens", "base_url")
_MENU = {
    "api_key": "API key, or subscription setup token",
    "auth_token": "Bearer token, for a gateway",
    "model": "Default model",
    "max_tokens": "max_tokens, the cap on each reply",
    "base_url": "Base URL",
}


@click.command(context_settings={"allow_extra_args": True})
@click.option("--key", is_flag=True, help="Read an API key or a subscription setup token, unechoed or from stdin.")
@click.option("--token", is_flag=True, help="Read a bearer token for a gateway, in the same way.")
@common.model_option
@common.max_tokens_option
@click.option("--base-url", metavar="URL", help="Where requests go, and the stored credential with them.")
@click.option("--unset", multiple=True, type=click.Choice(["credential", *_PLAIN]), help="Repeatable.")
@click.option("--check/--no-check", default=True, help="With --no-check, save without the free request.")
def setup(key: bool, token: bool, unset: tuple[str, ...], check: bool, **given: Any) -> None:
    """Store a credential and defaults in an owner-only file. With no flag, this is a menu."""
    if click.get_current_context().args:  # Click's own complaint would repeat them.
        raise click.UsageError("a key is never an argument, which other users can see: type it or pipe it in")
    if key and token:
        raise click.UsageError("give --key or --token, not both")
    changes = {name: None for it in unset for name in (CREDENTIALS if it == "credential" else [it])}
    changes |= {name: value for name, value in given.items() if value is not None}
    if key or token:
        changes |= _read_credential("api_key" if key else "auth_token")
    if changes:
        _save(changes, check)
    elif sys.stdin is not None and sys.stdin.isatty():
        _menu(check)
    else:
        raise click.UsageError("the menu needs a terminal: give --key, --model or another flag")


def check_access(claude: Claude, model: bool) -> None:
    """Ask for the list of models, and perhaps for this one. Both are free."""
    import httpx2

    def get(path: str) -> None:
        options = {"follow_redirects": False, "timeout": CHECK_SECONDS}  # A redirect would take the key elsewhere.
        run(claude.route.sdk().call(lambda client: client.get(path, cast_to=httpx2.Response, options=options)))

    get("/v1/models")
    if model:
        get(f"/v1/models/{quote(claude.model.id, safe='')}")


def shown_url(url: object) -> str:
    """Without the parts that may hold a secret."""
    address, query, _ = str(url).partition("?")
    return "(a URL with a password)" if "@" in str(url) else address + ("?…" if query else "")


def _menu(check: bool) -> None:
    remark(f"Each change is checked and then saved in {config_path()}.")
    while True:
        config = read_config()
        remark("")
        for number, (name, title) in enumerate(_MENU.items(), 1):
            remark(f"{number}  {title}: {_shown(name, config)}")
        choice = click.prompt("Change which? Enter leaves", "", type=_Item(), show_default=False, err=True)
        if not choice:
            return
        try:
            _save(_ask(choice, config), check)
        except (ConfigError, APIError) as error:
            remark(f"lobes: {error}")


class _Item(click.ParamType[str]):
    name = "item"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        items = {str(number): name for number, name in enumerate(_MENU, 1)} | {"": "", "q": ""}
        if value.strip() not in items:  # It is not repeated, since it may be a key.
            self.fail(f"type a number from 1 to {len(_MENU)}")
        return items[value.strip()]


def _shown(name: str, config: Json) -> str:
    if name == "api_key" and config.get("setup_token"):
        return "a setup token is stored"
    if not (value := config.get(name)):
        return "not set"
    return "stored" if name in CREDENTIALS else shown_url(value) if name == "base_url" else str(value)


def _ask(name: str, config: Json) -> Json:
    if name in CREDENTIALS:
        return _read_credential(name)
    value = click.prompt(f"{_MENU[name]} (Enter keeps it, - unsets it)", "", show_default=False, err=True).strip()
    if not value:
        return {}
    changes = {name: None if value == "-" else int(value) if name == "max_tokens" and value.isdecimal() else value}
    if name == "base_url" and changes[name] != config.get(name) and any(map(config.get, CREDENTIALS)):
        remark("The stored credential belongs to the old address, so this one needs its own.")
        changes |= _read_credential("auth_token" if config.get("auth_token") else "api_key")
    return changes


def _read_credential(name: str) -> Json:
    """It takes the place of any other."""
    if sys.stdin is not None and sys.stdin.isatty():
        secret = click.prompt(f"{_MENU[name]} (hidden)", "", hide_input=True, show_default=False, err=True).strip()
    else:
        secret = common.read_prompt(None).strip()
    if not (secret and secret.isascii() and secret.isprintable()) or set(secret) & set(" \"'"):
        raise ConfigError("give the key or token alone: on one line, without quotes, spaces or a name before it")
    return dict.fromkeys(CREDENTIALS) | {"setup_token" if secret.startswith(SETUP_TOKEN_PREFIX) else name: secret}


def _save(changes: Json, check: bool) -> None:
    if not changes:
        return
    if any(KEY_PREFIX in str(changes.get(name)) for name in ("model", "max_tokens")):
        raise ConfigError("that looks like a key: `lobes setup --key` stores one")
    if changes.get("model"):
        changes = changes | {"model": model_name(changes["model"])}
    before, url = read_config(), settings().get("base_url")
    if url and not url.is_stored and "base_url" not in changes and any(map(changes.get, CREDENTIALS)):
        changes = changes | {"base_url": url.value}  # Or, without the variable, the key would go somewhere else.
    config = {name: value for name, value in (before | changes).items() if name not in changes or value is not None}
    keeps_credential = any(map(config.get, CREDENTIALS)) and not changes.keys() & CREDENTIALS
    if keeps_credential and before.get("base_url") and not config.get("base_url"):
        raise ConfigError("the stored credential belongs to that base URL: add --key, or --unset credential")
    values = {name: config[name] for name in ("api_key", "auth_token", *_PLAIN) if config.get(name) is not None}
    claude = Claude(base_url=values.pop("base_url", None) or ANTHROPIC, **values)
    if check and any(changes.get(name) for name in (*CREDENTIALS, "model", "base_url")):
        _check(claude, config, model=bool(changes.get("model")))
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    common.write_private(config_path(), json.dumps(config, indent=2) + "\n")
    where = f" The credential is for {shown_url(claude.route.base_url)}." if any(map(config.get, CREDENTIALS)) else ""
    remark(f"Saved {config_path()}.{where}")
    _say_what_wins(changes)


def _check(claude: Claude, config: Json, model: bool) -> None:
    if config.get("setup_token"):
        remark("A setup token works only inside Claude Code, so its first use will be its check.")
    elif claude.route.api_key or claude.route.auth_token:
        try:
            check_access(claude, model)
        except APIError as error:
            raise APIError(f"nothing was saved, since the check failed (--no-check skips it): {error}") from None
        remark("The check passed.")


def _say_what_wins(changes: Json) -> None:
    found = settings()
    for name in filter(changes.get, changes):
        if name not in found:
            remark("note: a credential in the environment beats the stored one")
        elif str(found[name].value) != str(changes[name]):
            remark(f"note: {found[name].source} is set, and beats the stored {name}")
