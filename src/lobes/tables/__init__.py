"""Files of rows: CSV, TSV, JSON Lines and xlsx in; CSV, TSV and JSON Lines out."""

from .cells import as_text, folded
from .read import Record, Table
from .write import check_writable, write_table

__all__ = ["Record", "Table", "as_text", "check_writable", "folded", "write_table"]
