"""A stand-in for the Claude API on loopback, for tests and demos. The library never falls back to it."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .scripting import Call, plausible
    from .server.script import Cited, Failure, Reply, Request, ServerCall
    from .server.settings import Batches, RateLimit
    from .simulator import Simulator, simulated

__all__ = [
    "Batches",
    "Call",
    "Cited",
    "Failure",
    "RateLimit",
    "Reply",
    "Request",
    "ServerCall",
    "Simulator",
    "plausible",
    "simulated",
]

# pytest imports this package at every start, for the plugin, so each name loads on first use.
_HOMES = {
    "scripting": "Call plausible",
    "server.script": "Cited Failure Reply Request ServerCall",
    "server.settings": "Batches RateLimit",
    "simulator": "Simulator simulated",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
