"""`lobes.upgrade_store`: bring a store to this release's format."""

from .._util.sync import blocking
from ..errors import ConfigError
from . import format
from .engine import StoreSpec, need_store, open_store, transact


async def upgrade_store(store: StoreSpec = None) -> tuple[int, int]:
    """Migrate a store in one transaction, and return its format before and after. An empty one had format 0.

    It raises `StoreError` while any process is at work in the store. Afterwards older releases cannot write to it.
    """
    opened = need_store(open_store(store), "an upgrade")
    if opened.path is not None and not opened.path.exists():
        raise ConfigError(f"there is no store at {opened.name}")
    pool = opened.unmigrated()
    try:
        return await transact(pool, lambda db: format.upgrade(db, opened.name), "bare"), format.FORMAT
    finally:
        pool.disconnect(timeout=0)


upgrade_store_sync = blocking(upgrade_store)
