"""The steps of `lobes demo`, one module for each feature."""

from dataclasses import dataclass
from pathlib import Path

import click

from ...core.cost import Cost
from ...testing import Simulator
from ...wire import Claude
from ..common import say


@dataclass
class Tour:
    claude: Claude
    simulator: Simulator | None
    """To be scripted by each step; `None` on the real API."""
    folder: Path
    """Scratch space, removed afterwards."""
    cost: Cost

    def title(self, text: str) -> None:
        click.secho(f"\n{text}", bold=True)

    def show(self, code: str, outcome: object, cost: Cost | None = None) -> None:
        """A line of code, what it gave and what that cost."""
        say(f"  >>> {code}\n  {outcome}" + (f"  ({cost})" if cost else ""))
        if cost:
            self.cost += cost
