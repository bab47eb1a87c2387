"""lobes's own stores and credentials, which the model may not read even when they lie inside its folder."""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._util.files import read_text
from .._util.pasted import decode_pasted
from ..errors import ConfigError
from ..loop.context import enclosing
from ..store import Store

_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")


class PrivateFiles:
    def __init__(self) -> None:
        from platformdirs import user_data_dir

        homes = _resolved([user_data_dir("lobes", appauthor=False), os.environ.get("LOBES_HOME")])
        named = (os.environ.get(name) for name in ("CLAUDE_CONFIG_DIR", "ANTHROPIC_CONFIG_DIR"))
        self.folders = homes + _resolved(named)
        specs = [os.environ.get("LOBES_STORE"), *map(_configured_store, homes), *(it / "lobes.db" for it in homes)]
        self._stores = _resolved([*filter(_is_file_store, specs), *_callers_stores()])
        self.files = [Path(f"{store}{suffix}") for store in self._stores for suffix in _SQLITE_SUFFIXES]
        self.files += _resolved(home / name for home in homes for name in ("config.json", "token"))
        self._present = [path for path in self.files if path.exists() and not path.name.endswith(_SQLITE_SUFFIXES[1:])]

    def include(self, path: Path) -> bool:
        """Whether `path` is one of the files, under any of its names."""
        for file in self.files:
            with contextlib.suppress(OSError, ValueError):
                if path == file or path.samefile(file):
                    return True
        return False

    def moved(self) -> Path | None:
        """A file whose folder has been renamed, so that hiding it by name no longer works."""
        return next((it for it in self._present if not it.exists() or os.path.realpath(it) != str(it)), None)

    @contextlib.contextmanager
    def kept_in_place(self) -> Iterator[None]:
        """Holds each store open. The sandbox hides only files that exist, and SQLite's come and go with connections."""
        with contextlib.ExitStack() as stack:
            for store in self._stores:
                with contextlib.suppress(sqlite3.Error):
                    db = sqlite3.connect(f"{store.as_uri()}?mode=rw", uri=True, check_same_thread=False)
                    stack.callback(db.close)
                    db.execute("PRAGMA schema_version").fetchall()
            yield


def _resolved(paths: Iterable[str | Path | None]) -> list[Path]:
    return sorted({Path(os.path.realpath(os.path.expanduser(path))) for path in paths if path})


def _callers_stores() -> list[Path | None]:
    """Those of the work around this call, such as the agent whose tool made it, or `lobes code --store`."""
    run = enclosing()
    return [ledger.book.store.path for ledger in run.ledger.chain() if ledger.book] if run else []


def _configured_store(home: Path) -> str | Path | None:
    with contextlib.suppress(ConfigError, ValueError):
        config = decode_pasted(read_text(home / "config.json"))
        if isinstance(config, dict) and isinstance(spec := config.get("store"), str):
            return spec if ":" in spec else home / os.path.expanduser(spec)
    return None


def _is_file_store(spec: str | Path | None) -> bool:
    with contextlib.suppress(ConfigError):
        return spec is not None and spec != ":memory:" and Store(spec).path is not None and "://" not in str(spec)
    return False
