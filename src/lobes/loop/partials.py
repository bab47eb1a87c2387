"""Partial objects from text deltas, in time linear in the reply."""

from collections.abc import Callable
from typing import Any

from ..events import Emit, Event, Partial, Reset, Text

EVERY_DELTA_UNTIL = 2_000
GROWTH = 1.05


def with_partials(emit: Emit, parse: Callable[[str], Any]) -> Emit:
    """For one request. A long reply is parsed again only when it has grown by a fixed share."""
    pieces: list[str] = []
    length = parsed_at = 0
    shown = None

    def relay(event: Event) -> None:
        nonlocal length, parsed_at, shown
        emit(event)
        if isinstance(event, Reset):
            pieces.clear()
            length, parsed_at, shown = 0, 0, None
        elif isinstance(event, Text):
            pieces.append(event.text)
            length += len(event.text)
            if length <= EVERY_DELTA_UNTIL or length >= parsed_at * GROWTH:
                pieces[:] = ["".join(pieces)]
                parsed_at, value = length, parse(pieces[0])
                if value is not None and value != shown:
                    emit(Partial(shown := value))

    return relay
