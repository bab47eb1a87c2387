"""Optional dependencies."""

from importlib.util import find_spec

from ..errors import ConfigError


def require(extra: str, *modules: str) -> None:
    """Call this before importing what an extra installs."""
    for module in modules:
        if find_spec(module) is None:
            raise ConfigError(f'this needs the "{extra}" extra: run `pip install ".[{extra}]"` in a clone of lobes')
