"""Which files a run changed. No program runs to find out, and the folder is walked only if a shell command ran."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import TypeAlias

Stamp: TypeAlias = tuple[int, int, int, int, int]


class Changes:
    def __init__(self, cwd: Path) -> None:
        self.cwd = cwd
        self._digests: dict[Path, bytes | None] = {}
        self._stamps: dict[str, Stamp] | None = None

    def before_edit(self, path: Path) -> None:
        if self._stamps is None and path not in self._digests:
            self._digests[path] = _digest(path)

    def before_command(self, scratch: Path) -> None:
        if self._stamps is None:
            self._stamps = self._walk(scratch)

    def found(self) -> tuple[str, ...]:
        """Created, modified and deleted."""
        changed = {str(path.relative_to(self.cwd)) for path, old in self._digests.items() if _digest(path) != old}
        if self._stamps is not None:
            touched = {name for name, _ in self._stamps.items() ^ self._walk().items()}
            changed |= {name for name in touched if self.cwd / name not in self._digests or self._has_new_mode(name)}
        return tuple(sorted(changed))

    def _has_new_mode(self, name: str) -> bool:
        assert self._stamps is not None
        with contextlib.suppress(OSError, KeyError):
            return self._stamps[name][0] != (self.cwd / name).lstat().st_mode
        return False

    def _walk(self, scratch: Path | None = None) -> dict[str, Stamp]:
        """Links are not followed. A command cannot set the change time back, so no write goes unseen."""
        skipped = (str(self.cwd / ".git"), str(scratch))
        stamps: dict[str, Stamp] = {}
        folders = [(str(self.cwd), "")]
        while folders:
            folder, prefix = folders.pop()
            try:
                entries = list(os.scandir(folder))
            except OSError:
                continue
            for entry in entries:
                try:
                    if not entry.is_dir(follow_symlinks=False):
                        stamps[prefix + entry.name] = stamp_of(entry.stat(follow_symlinks=False))
                    elif entry.path not in skipped:
                        folders.append((entry.path, f"{prefix}{entry.name}/"))
                except OSError:
                    continue
        return stamps


def stamp_of(it: os.stat_result) -> Stamp:
    return it.st_mode, it.st_size, it.st_ino, it.st_mtime_ns, it.st_ctime_ns


def _digest(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        if path.is_file():
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
    return None
