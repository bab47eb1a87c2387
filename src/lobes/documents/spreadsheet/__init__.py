"""The sheets of an xlsx, xls or ods workbook, with each cell as text."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...core.blocks import OLD_OFFICE
from ...errors import ConfigError
from .cells import ERRORS, Figure, Formula
from .sheets import Allowance, Worksheet

__all__ = ["ERRORS", "Allowance", "Figure", "Formula", "Worksheet", "open_workbook"]


@contextmanager
def open_workbook(data: bytes, allowance: Allowance) -> Iterator[list[Worksheet]]:
    """Read the sheets inside the block, where a damaged file becomes a `ConfigError`."""
    try:
        if data.startswith(OLD_OFFICE):
            from .xls import xls_sheets

            yield xls_sheets(data, allowance)
        else:
            from .archive import Archive
            from .ods import ods_sheets
            from .xlsx import xlsx_sheets

            archive = Archive(data, allowance)
            yield (ods_sheets if archive.has("content.xml") else xlsx_sheets)(archive, allowance)
    except ConfigError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in the zip and XML readers.
        raise ConfigError(
            f"{allowance.name} is damaged, has a password, or is not an xlsx, xls or ods workbook ({error})"
        ) from None
