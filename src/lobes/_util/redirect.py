"""The switch by which `lobes.testing` points every `Claude` and every store at a sandbox."""

from pathlib import Path
from typing import NamedTuple


class Redirect(NamedTuple):
    base_url: str
    api_key: str
    stores: Path
    """A folder that gets one SQLite file for each store that the program names."""


current: Redirect | None = None
