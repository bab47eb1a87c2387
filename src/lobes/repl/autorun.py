"""Files that other programs run unasked, such as git's hooks, and undoing what commands did to them in subfolders.

The sandbox guards only paths that it is given, so it cannot keep a command from making one in a new place.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .changes import Stamp, stamp_of

RUNS_LATER = (".git", ".claude", ".mcp.json", ".husky", ".githooks", ".envrc")
"""What other programs run unasked when they next open the folder. Claude Code adds editors' and shells' files."""
LINKED = (*RUNS_LATER, ".git/hooks", ".git/config", ".claude/settings.json", ".claude/settings.local.json")
"""Those that people keep elsewhere, behind a link."""
MAX_READ_ONLY = 100  # They go on a command line. The rest are put back afterwards.

_EDITORS_AND_SHELLS = (
    *(".vscode", ".idea", ".gitconfig", ".gitmodules", ".ripgreprc"),
    *(".profile", ".bashrc", ".bash_profile", ".zshrc", ".zprofile"),
)
_IN_SUBFOLDERS = frozenset((*RUNS_LATER, *_EDITORS_AND_SHELLS))
_GIT_RUNS = ("hooks", "config", "config.worktree", "commondir")
_GIT_DATA = ("objects", "refs", "logs", "lfs")


@dataclass(frozen=True)
class _Saved:
    root: Path
    stamp: Stamp
    content: bytes | None
    """A link's is its target. What could not be read has none."""


def read_only_paths(cwd: Path) -> list[Path]:
    """Those in subfolders that exist now, nearest first, for the sandbox to guard."""
    # Packages come with such files, and a command must still be able to delete a package.
    folders = {root.parent for root in _roots(cwd, skipped=("node_modules", "site-packages"))}
    found: list[Path] = []
    for folder in sorted(folders, key=lambda it: (len(it.parts), it)):
        for name in (*LINKED, *_EDITORS_AND_SHELLS):
            path = Path(os.path.realpath(folder / name))
            is_plain = path != cwd and path.is_relative_to(cwd) and not set("*?[") & set(str(path))
            if is_plain and os.path.exists(path) and not any(map(path.is_relative_to, found)):
                found.append(path)
        if len(found) >= MAX_READ_ONLY:
            break
    return found


class Snapshot:
    """The files in subfolders that run unasked, as they were before the first command."""

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        self._saved: dict[Path, _Saved] = {}
        self._folders: set[Path] = set()
        for root in _roots(cwd):
            for path, status in _runnable(root):
                if stat.S_ISDIR(status.st_mode):
                    self._folders.add(path)
                else:
                    self._saved[path] = _Saved(root, stamp_of(status), _content(path))

    def restore(self) -> set[str]:
        """Removes the new ones and puts back the changed ones, once no command runs. Returns their names."""
        stamps = {saved.stamp for saved in self._saved.values()}
        touched, emptied = set(), set()
        for root in list(_roots(self._cwd, unlock=True)):
            for path, status in reversed(list(_runnable(root, unlock=True))):
                if not stat.S_ISDIR(status.st_mode):
                    # One that only moved along with its folder has the same stamp, and is still the user's own.
                    if stamp_of(status) not in stamps and not self._is_intact(path, status):
                        with _writable(path.parent):
                            path.unlink(missing_ok=True)
                        touched.add(path)
                        emptied.add(path.parent)
                elif path in emptied and path not in self._folders:
                    with contextlib.suppress(OSError):
                        path.rmdir()
                        emptied.add(path.parent)
        for path, saved in self._saved.items():
            # A folder that was deleted or moved whole takes its files with it.
            if _is_folder(saved.root.parent) and (_is_folder(path) or not os.path.lexists(path)):
                _put_back(path, saved)
                touched.add(path)
        return {str(path.relative_to(self._cwd)) for path in touched}

    def _is_intact(self, path: Path, status: os.stat_result) -> bool:
        saved = self._saved.get(path)
        return saved is not None and saved.stamp[:2] == stamp_of(status)[:2] and saved.content == _content(path)


def _roots(cwd: Path, unlock: bool = False, skipped: tuple[str, ...] = ()) -> Iterator[Path]:
    """Each entry of a subfolder that has one of the names. Links are not followed."""
    top = _entries(str(cwd), unlock)
    folders = [it.path for it in top if it.name not in (*RUNS_LATER, *skipped) and it.is_dir(follow_symlinks=False)]
    while folders:
        for entry in _entries(folders.pop(), unlock):
            name = entry.name.lower()
            if name in _IN_SUBFOLDERS:
                yield Path(entry.path)
            elif name not in skipped and entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)


def _runnable(root: Path, unlock: bool = False) -> Iterator[tuple[Path, os.stat_result]]:
    """What is at `root`, each folder before its contents. Of a repository, that is its hooks and settings alone."""
    pending = [(root, root.name.lower() != ".git")]
    while pending:
        path, runs = pending.pop()
        try:
            status = path.lstat()
        except OSError:
            continue
        if runs or path == root or stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield path, status
        for entry in _entries(str(path), unlock) if stat.S_ISDIR(status.st_mode) else ():
            name = entry.name.lower()
            if name == ".git":
                yield from _runnable(Path(entry.path), unlock)
            elif runs or name not in _GIT_DATA:
                pending.append((Path(entry.path), runs or name in _GIT_RUNS))


def _entries(folder: str, unlock: bool) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError):
        if unlock and not os.access(folder, os.R_OK | os.X_OK):  # Or a command could hide one from the search.
            os.chmod(folder, os.lstat(folder).st_mode | stat.S_IRUSR | stat.S_IXUSR)
        return list(os.scandir(folder))
    return []


def _content(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        if path.is_symlink():
            return os.fsencode(os.readlink(path))
        if path.is_file():
            return path.read_bytes()
    return None


def _is_folder(path: Path) -> bool:
    """With no link on the way, which could lead a write out of the working folder."""
    return os.path.isdir(path) and os.path.realpath(path) == str(path)


def _put_back(path: Path, saved: _Saved) -> None:
    if saved.content is None or os.path.realpath(path.parent) != str(path.parent):
        return
    with _writable(saved.root.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    with _writable(path.parent):
        if _is_folder(path):
            shutil.rmtree(path)
        if stat.S_ISLNK(mode := saved.stamp[0]):
            path.symlink_to(os.fsdecode(saved.content))
        else:
            path.touch(0o600, exist_ok=False)
            path.write_bytes(saved.content)
            path.chmod(stat.S_IMODE(mode))


@contextlib.contextmanager
def _writable(folder: Path) -> Iterator[None]:
    if os.access(folder, os.W_OK):
        yield
        return
    mode = folder.lstat().st_mode
    folder.chmod(mode | stat.S_IWUSR)
    try:
        yield
    finally:
        folder.chmod(mode)
