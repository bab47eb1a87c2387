"""The prompt cache: which tokens of a request are read, written or fresh."""

from dataclasses import dataclass
from itertools import accumulate

from pydantic_core import to_json

from ...core.models import Model
from .prompt import THINKING, Part, canonical, compact, digest, text_tokens
from .script import Json, Request, invalid

MAX_MARKERS = 4
LOOKBACK = 20
LIFETIMES = {"5m": 300, "1h": 3600}
DEFAULT_MINIMUM = 1024


@dataclass(frozen=True)
class Lookup:
    usage: Json
    entries: dict[bytes, int]
    """The lifetime of each entry that the response writes or renews."""
    at: float


def markers_of(request: Request, parts: list[Part]) -> dict[int, int]:
    """The lifetime that is asked for at each marked part."""
    markers = {}
    for index, part in enumerate(parts):
        if part.marker:
            markers[index] = _lifetime(part.marker)
    count = len(markers)
    if automatic := request.get("cache_control"):
        count += 1
        lifetime = _lifetime(automatic)
        last = max((index for index, part in enumerate(parts) if part.kind not in THINKING), default=None)
        if last is not None and markers.setdefault(last, lifetime) != lifetime:
            raise invalid("cache_control: the last block already has a cache_control with a different ttl")
    if count > MAX_MARKERS:
        raise invalid(f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided. Found {count}.")
    if list(markers.values()) != sorted(markers.values(), reverse=True):
        raise invalid("a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")
    return markers


def _lifetime(marker: Json) -> int:
    return LIFETIMES[marker.get("ttl", "5m")]


def prompt_tokens(request: Request, parts: list[Part]) -> int:
    return _hidden_tokens(request) + sum(part.tokens for part in parts)


def _hidden_tokens(request: Request) -> int:
    return text_tokens(compact(request.schema)) if request.schema else 0


def _keys(request: Request, model: Model, parts: list[Part]) -> list[bytes]:
    """For each part, a digest of all that must be the same for a cache entry that ends there to be used."""
    thinking = request.get("thinking") or {}
    effort = (request.get("output_config") or {}).get("effort")
    choice = request.get("tool_choice") or {"type": "auto"}
    settings = {"tools": b"", "preamble": str(request.get("speed")).encode()}
    for_messages = canonical(
        [request.get("speed"), choice, thinking.get("type"), thinking.get("budget_tokens"), effort]
    ).encode()
    key = digest((model.slug or model.id).encode(), canonical(request.schema).encode())
    keys = []
    for part in parts:
        in_order = to_json(part.block["input"]) if part.kind == "tool_use" else b""
        key = digest(key, part.digest, in_order, settings.get(part.role, for_messages))
        keys.append(key)
    return keys


def _in_reach(parts: list[Part], marker: int) -> range:
    """A run of tool calls, or of results, is one position."""
    index, positions = marker, 1
    while index:
        kind = parts[index].kind
        positions += kind not in ("tool_use", "tool_result") or parts[index - 1].kind != kind
        if positions > LOOKBACK:
            break
        index -= 1
    return range(index, marker + 1)


def _usage(total: int, read: int, hour: int, cached: int) -> Json:
    """From where the prompt ends, and its parts that are read, kept for an hour and kept at all."""
    return {
        "input_tokens": total - cached,
        "cache_creation_input_tokens": cached - read,
        "cache_read_input_tokens": read,
        "cache_creation": {"ephemeral_5m_input_tokens": cached - hour, "ephemeral_1h_input_tokens": hour - read},
    }


class Cache:
    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[float, int]] = {}
        self._sweep_at = 1024

    def look_up(self, request: Request, model: Model, parts: list[Part], now: float) -> Lookup:
        ends = list(accumulate((part.tokens for part in parts), initial=_hidden_tokens(request)))[1:]
        minimum = model.min_cacheable or DEFAULT_MINIMUM
        markers = {index: life for index, life in markers_of(request, parts).items() if ends[index] >= minimum}
        if not markers:
            return Lookup(_usage(prompt_tokens(request, parts), 0, 0, 0), {}, now)
        keys = _keys(request, model, parts)
        entries = {keys[index]: lifetime for index, lifetime in markers.items()}
        reachable = (index for marker in markers for index in _in_reach(parts, marker))
        hit = max((index for index in reachable if self._entries.get(keys[index], (0, 0))[0] > now), default=None)
        read = 0
        if hit is not None:
            read = ends[hit]
            entries.setdefault(keys[hit], self._entries[keys[hit]][1])
        hour = max([read, *(ends[index] for index, lifetime in markers.items() if lifetime == LIFETIMES["1h"])])
        cached = max([hour, *(ends[index] for index in markers)])
        return Lookup(_usage(ends[-1], read, hour, cached), entries, now)

    def write(self, lookup: Lookup) -> None:
        for key, lifetime in lookup.entries.items():
            self._entries[key] = max(self._entries.get(key, (0, 0)), (lookup.at + lifetime, lifetime))
        if len(self._entries) > self._sweep_at:
            self._entries = {key: entry for key, entry in self._entries.items() if entry[0] > lookup.at}
            self._sweep_at = 2 * len(self._entries) + 1024
