"""Reading what a caller hands over: briefs and attachments."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from .._util.files import decode_text, read_bytes, read_text
from .._util.jsonio import Json, clean
from ..core.blocks import media_block, media_type, text_block
from ..errors import ConfigError

Brief: TypeAlias = str | os.PathLike[str]
Briefs: TypeAlias = Brief | Iterable[Brief]
"""A `str` is the text itself; a `Path` is a file, or a folder of them."""
Attachment: TypeAlias = bytes | str | os.PathLike[str]
Attachments: TypeAlias = Attachment | Iterable[Attachment]
"""Paths of images, PDFs and text files, or their contents as bytes."""


def _listed(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return (given,) if isinstance(given, str | bytes) or not isinstance(given, Iterable) else tuple(given)


def as_briefs(briefs: Briefs | None) -> tuple[Brief, ...]:
    listed = _listed(briefs)
    for brief in listed:
        if not isinstance(brief, str | os.PathLike):
            raise ConfigError(f"a brief is text or a Path, not {type(brief).__name__}")
    return listed


def read_briefs(briefs: Briefs | None) -> str:
    """The system prompt: each brief in order, a blank line between them."""
    texts = (text.strip() for brief in as_briefs(briefs) for text in _texts(brief))
    return "\n\n".join(filter(None, texts))


def _texts(brief: Brief) -> Iterator[str]:
    if isinstance(brief, str):
        yield clean(brief)
    elif (folder := Path(brief)).is_dir():
        if not (texts := list(_folder_texts(folder))):
            raise ConfigError(f"the folder {folder} holds no briefs")
        yield from texts
    else:
        yield read_text(brief)


def _folder_texts(folder: Path) -> Iterator[str]:
    """Not `rglob`, which passes over linked and unreadable folders without a word."""
    try:
        for name in sorted(name for name in os.listdir(folder) if not name.startswith(".")):
            if (path := folder / name).is_dir():
                yield from _folder_texts(path)
            elif path.is_file() or not path.exists():  # A broken link, or a circle of them, is a missing brief.
                yield read_text(path)
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None


def user_content(prompt: str, attach: Attachments | None = None) -> list[Json]:
    """The blocks of a user message. Attachments come first, where the model reads them best."""
    if not isinstance(prompt, str):
        raise ConfigError(f"the prompt must be text, not {type(prompt).__name__}")
    content = [_attachment(attachment) for attachment in _listed(attach)]
    if prompt and not prompt.isspace():
        content.append(text_block(prompt))
    if not content:
        raise ConfigError("the prompt is empty")
    return content


def _attachment(attachment: Attachment) -> Json:
    if isinstance(attachment, bytes):
        return media_block(attachment, "the attachment")
    if not isinstance(attachment, str | os.PathLike):
        raise ConfigError(f"an attachment is a path or bytes, not {type(attachment).__name__}")
    data, name = read_bytes(attachment), os.fspath(attachment)
    if media_type(data) or name.lower().endswith((".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp")):
        return media_block(data, name)
    try:
        text = decode_text(data, name)
    except ConfigError:
        raise ConfigError(f"{name} is not a PNG, JPEG, GIF, WebP, PDF or UTF-8 text file") from None
    if not text.strip():
        raise ConfigError(f"{name} is empty")
    source = {"type": "text", "media_type": "text/plain", "data": text}
    return {"type": "document", "source": source, "title": clean(Path(name).name)}
