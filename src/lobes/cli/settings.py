"""The command's settings. Flags beat the environment, which beats the config file."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from .._util import extras
from .._util.files import read_text
from .._util.jsonio import Json
from .._util.pasted import decode_pasted
from ..core.models import DEFAULT_MODEL, SLUGS
from ..errors import ConfigError, StoreError
from ..wire import Claude
from ..wire.route import Route

if TYPE_CHECKING:
    from ..store import Store

VARIABLES = {
    "api_key": "ANTHROPIC_API_KEY",
    "auth_token": "ANTHROPIC_AUTH_TOKEN",
    "base_url": "ANTHROPIC_BASE_URL",
    "model": "LOBES_MODEL",
    "max_tokens": "LOBES_MAX_TOKENS",
    "store": "LOBES_STORE",
}
CREDENTIALS = ("api_key", "auth_token", "setup_token")
CREDENTIAL_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_PROFILE",
    "ANTHROPIC_FEDERATION_RULE_ID",
)


@dataclass(frozen=True, repr=False)
class Setting:
    value: Any
    source: str

    @property
    def is_stored(self) -> bool:
        return self.source == str(config_path())


class _SubscriptionRoute(Route):
    """Fails only once a request is to be made, so that commands which make none still work."""

    def address(self) -> NoReturn:
        raise ConfigError(
            "the stored credential is a subscription setup token, which works only inside Claude Code, and this needs "
            "the API: store an API key with `lobes setup --key`, or set ANTHROPIC_API_KEY"
        )


def home() -> Path:
    if folder := os.environ.get("LOBES_HOME"):
        return Path(folder).expanduser()
    from platformdirs import user_data_path

    return user_data_path("lobes", appauthor=False)


def config_path() -> Path:
    return home() / "config.json"


def read_config() -> Json:
    path = config_path()
    try:
        config = decode_pasted(read_text(path)) if path.exists() else {}
    except ValueError as error:
        raise ConfigError(f"{path} is not JSON ({error}): mend or delete it") from None
    if not isinstance(config, dict):
        raise ConfigError(f"{path} must hold a JSON object: mend or delete it")
    return config


def settings(**flags: Any) -> dict[str, Setting]:
    """Each setting that is set, and what set it."""
    config = read_config()
    if any(os.environ.get(variable) for variable in CREDENTIAL_VARIABLES):
        config = config | dict.fromkeys(CREDENTIALS)  # One credential, of whichever kind, beats another.
    found = {}
    for name, variable in VARIABLES.items():
        for value, source in (
            (flags.get(name), f"--{name.replace('_', '-')}"),
            (os.environ.get(variable), variable),
            (config.get(name), str(config_path())),
        ):
            if value not in (None, ""):
                found[name] = Setting(value, source)
                break
    if config.get("setup_token") and not found.keys() & CREDENTIALS:
        found["setup_token"] = Setting(config["setup_token"], str(config_path()))
    return found


def setup_token() -> str | None:
    """The stored subscription token, if it is the credential in force."""
    found = settings().get("setup_token")
    return str(found.value).strip() if found else None


def model_name(typed: str) -> str:
    """The slug that a short name such as "haiku" stands for. Any other name stays as it is."""
    slug = f"claude/{typed}".lower()
    return slug if slug in SLUGS else typed


def claude_for(
    model: str | None = None, max_tokens: int | None = None, default: str = DEFAULT_MODEL, effort: Any = None
) -> Claude:
    found = settings(model=model, max_tokens=max_tokens)
    # The library reads the ANTHROPIC_* variables by itself, and names them in its errors.
    values = {name: it.value for name, it in found.items() if name != "store" and not it.source.startswith("ANTHROPIC")}
    if isinstance(cap := values.get("max_tokens"), str):
        if not cap.strip().isdecimal():
            raise ConfigError(f"{found['max_tokens'].source} must give max_tokens as a whole number, not {cap!r}")
        values["max_tokens"] = int(cap)
    subscribed = values.pop("setup_token", None)
    claude = Claude(model_name(values.pop("model", default)), effort=effort, **values)
    if subscribed:
        claude.route = _SubscriptionRoute(None, None, claude.route.base_url, None)
    return claude


def store_for(store: str | None = None) -> str:
    """The store that is set, or else one file under `home()`."""
    if found := settings(store=store).get("store"):
        spec = str(found.value)
        # A relative path in the config file must not depend on the working folder.
        return str(home() / os.path.expanduser(spec)) if found.is_stored and ":" not in spec else spec
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    return str(home() / "lobes.db")


def recording(command: str, store: str | None) -> AbstractContextManager[None]:
    """Puts a command's requests in the store's costs. Its answer needs no store, so it goes on without a usable one."""
    from .._util.sync import run
    from ..loop.recording import recorded
    from ..store import Store
    from .common import remark

    try:
        opened = Store(store_for(store))
        run(opened.read(lambda _: None))
    except (OSError, StoreError) as error:
        remark(f"note: `lobes costs` will not show this call: {error}")
        return nullcontext()
    return recorded(opened, f"lobes {command}")


def existing_store(store: str | None) -> "Store":
    """For a command that only looks, to which a mistyped --store must not seem empty."""
    from ..store import Store

    opened = Store(store_for(store))
    if store and opened.path and not opened.path.exists():
        raise ConfigError(f"there is no store at {opened.name}")
    return opened


def shared_store(store: str | None = None) -> str:
    """Likewise, for a command that was given --temporal."""
    extras.require("temporal", "temporalio")
    if (spec := store_for(store)) == ":memory:":
        raise ConfigError("with --temporal, other processes must reach the store, and :memory: is private")
    return spec
