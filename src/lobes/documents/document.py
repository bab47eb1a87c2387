"""`Document`: something for the model to read, and to cite."""

import os
import re
from dataclasses import KW_ONLY, dataclass, field

from .._util.jsonio import Json, clean
from ..core.blocks import text_document
from ..errors import ConfigError
from .convert import Notice, file_blocks, read_source

MAX_TITLE_CHARS = 500

_IMAGE_NAME = re.compile(r"\.(png|jpe?g|gif|webp)$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Document:
    """A file, a text, a web address or an uploaded file, for `attach=` or for a tool to return."""

    source: bytes | str | os.PathLike[str] | None = field(default=None, repr=False)
    """A file's path, or its contents."""
    _: KW_ONLY
    text: str | None = field(default=None, repr=False)
    url: str | None = None
    """A PDF or an image for Anthropic to fetch. Beside `text`, it only says where that came from."""
    file_id: str | None = None
    """From the Files API."""
    title: str | None = None
    """By default, the file's name."""
    cite: bool = False
    """Have the answer cite it."""
    container: bool = False
    """Give the uploaded file to code execution, and not to the model to read."""

    def __post_init__(self) -> None:
        for name in ("text", "url", "file_id", "title"):
            if not isinstance(value := getattr(self, name), str | None):
                raise ConfigError(f"a Document's {name} must be text, not {type(value).__name__}")
        if not isinstance(self.source, bytes | str | os.PathLike | None):
            raise ConfigError(f"a Document's source is a path or bytes, not {type(self.source).__name__}")
        fetched = self.url if self.text is None else None
        if sum(it is not None for it in (self.source, self.text, fetched, self.file_id)) != 1:
            raise ConfigError("a Document takes exactly one of a path, bytes, text=, url= and file_id=")
        if fetched is not None and not fetched.lower().startswith(("https://", "http://")):
            raise ConfigError(f"a Document's url must begin with https:// or http://, and {fetched!r} does not")
        if self.container and self.file_id is None:
            raise ConfigError(
                "code execution reads only uploaded files: "
                "write lobes.Document(file_id=await claude.upload(path), container=True)"
            )

    def blocks(self, notice: Notice | None = None) -> list[Json]:
        """Its content blocks. This reads the file, and tells `notice` what was converted."""
        if self.container:
            return [{"type": "container_upload", "file_id": self.file_id}]
        title = self.title
        if self.source is not None:
            data, path = read_source(self.source)
            blocks = file_blocks(data, path or title or "the document", notice)
            title = title or os.path.basename(path)
        elif self.text is not None:
            blocks = [text_document(clean(self.text), title or "the document")]
        else:
            source = {"type": "url", "url": self.url} if self.url else {"type": "file", "file_id": self.file_id}
            names = (re.split("[?#]", self.url or "")[0], title or "")
            blocks = [{"type": "image" if any(map(_IMAGE_NAME.search, names)) else "document", "source": source}]
        details: Json = {}
        if title := (title or self.url or "").strip():
            details["title"] = clean(title)[:MAX_TITLE_CHARS]
        if self.url and self.text is not None:
            details["context"] = clean(self.url)
        if self.cite:
            details["citations"] = {"enabled": True}
        if blocks[0]["type"] == "document":
            return [blocks[0] | details]
        return [blocks[0] | {"title": details["title"]}, *blocks[1:]] if title and title != self.url else blocks
