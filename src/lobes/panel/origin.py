"""Telling apart the files of panels that take their names from them, such as two called `panel.toml`."""

import os
from pathlib import PurePath
from typing import NamedTuple

from ..errors import ConfigError
from ..store import Tx, panels


class Origin(NamedTuple):
    path: str
    digest: str
    """Of its settings."""

    def is_recorded(self, tx: Tx, panel: str) -> bool:
        return panels.file(tx, panel) == self

    def record(self, tx: Tx, panel: str) -> None:
        """The first file to use a name has its record, also one that an earlier release made."""
        tx.lock("panel file", panel)
        if (found := panels.file(tx, panel)) and not self._succeeds(owner := Origin(*found)):
            raise ConfigError(
                f"{self.path} has no name of its own, and the store's panel {panel!r} is that of {owner.path}. "
                f'Write name = "..." at the top of the file: a new name for a new record, or "{panel}" if it is '
                "the same panel"
            )
        panels.set_file(tx, panel, *self)

    def _succeeds(self, other: "Origin") -> bool:
        """Whether it is the same file, perhaps moved or deployed elsewhere. That takes two signs out of three."""
        same_folder = PurePath(self.path).parent.name == PurePath(other.path).parent.name
        signs = (self.digest == other.digest, same_folder, not os.path.exists(other.path))
        return self.path == other.path or sum(signs) >= 2
