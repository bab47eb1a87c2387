"""Files, texts and addresses, as the content blocks that the API takes."""

from .convert import Notice, file_blocks, read_source
from .document import Document

__all__ = ["Document", "Notice", "file_blocks", "read_source"]
