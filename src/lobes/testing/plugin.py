"""The `claude` fixture, which pytest finds through an entry point."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .simulator import Simulator


@pytest.fixture
def claude() -> Iterator["Simulator"]:
    """A simulated Claude API that every `Claude` talks to. A request that has no scripted reply fails the test."""
    from .simulator import simulated

    with simulated() as simulator:
        yield simulator
