"""Reading what a caller hands over: briefs and attachments."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from .._util.files import guess_text, read_bytes
from .._util.jsonio import Json, clean
from .._util.threads import in_thread
from ..core.blocks import text_block
from ..documents import Document, Notice, file_blocks, read_source
from ..errors import ConfigError

Brief: TypeAlias = str | os.PathLike[str]
Briefs: TypeAlias = Brief | Iterable[Brief]
"""A `str` is the text itself; a `Path` is a file, or a folder of them."""
Attachment: TypeAlias = Document | bytes | str | os.PathLike[str]
Attachments: TypeAlias = Attachment | Iterable[Attachment]
"""Documents, the paths of files, or their contents as bytes."""


def _listed(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    if type(given) is tuple:
        return given
    return (given,) if isinstance(given, str | bytes) or not isinstance(given, Iterable) else tuple(given)


def as_briefs(briefs: Briefs | None) -> tuple[Brief, ...]:
    listed = _listed(briefs)
    for brief in listed:
        if not isinstance(brief, str | os.PathLike):
            raise ConfigError(f"a brief is text or a Path, not {type(brief).__name__}")
    return listed


def read_briefs(briefs: Briefs | None) -> str:
    """The system prompt: each brief in order, a blank line between them."""
    texts = [text.strip() for brief in as_briefs(briefs) for text in _texts(brief)]
    return "\n\n".join(filter(None, texts))


def _texts(brief: Brief) -> Iterator[str]:
    if isinstance(brief, str):
        yield clean(brief)
    elif (folder := Path(brief)).is_dir():
        if not (texts := list(_folder_texts(folder))):
            raise ConfigError(f"the folder {folder} holds no briefs")
        yield from texts
    else:
        yield _brief_text(brief)


def _folder_texts(folder: Path) -> Iterator[str]:
    """Not `rglob`, which passes over linked and unreadable folders without a word."""
    try:
        for name in sorted(name for name in os.listdir(folder) if not name.startswith(".")):
            if (path := folder / name).is_dir():
                yield from _folder_texts(path)
            elif path.is_file() or not path.exists():  # A broken link, or a circle of them, is a missing brief.
                yield _brief_text(path)
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None


def _brief_text(path: str | os.PathLike[str]) -> str:
    return guess_text(read_bytes(path), os.fspath(path))


def user_content(prompt: str, attach: Attachments | None = None, notice: Notice | None = None) -> list[Json]:
    """The blocks of a user message. Attachments come first, where the model reads them best.

    `notice` is told what was converted.
    """
    if not isinstance(prompt, str):
        raise ConfigError(f"the prompt must be text, not {type(prompt).__name__}")
    content = [block for attachment in _listed(attach) for block in _attachment(attachment, notice)]
    if len(content) > 1:
        from ..documents.images import fit_many

        content = fit_many(content, notice or (lambda text: None))
    if prompt and not prompt.isspace():
        content.append(text_block(prompt))
    if not content:
        raise ConfigError("the prompt is empty")
    return content


async def read_content(prompt: str, attach: Attachments | None = None, notice: Notice | None = None) -> list[Json]:
    """`user_content`, with attachments read and converted in a thread. `notice` is called on the event loop."""
    if not (listed := _listed(attach)):
        return user_content(prompt)
    notices: list[str] = []
    content = await in_thread(user_content, prompt, listed, notices.append)
    if notice:
        for text in notices:
            notice(text)
    return content


def _attachment(attachment: Attachment, notice: Notice | None) -> list[Json]:
    if isinstance(attachment, Document):
        return attachment.blocks(notice)
    if not isinstance(attachment, bytes | str | os.PathLike):
        raise ConfigError(f"an attachment is a lobes.Document, a path or bytes, not {type(attachment).__name__}")
    data, path = read_source(attachment)
    blocks = file_blocks(data, path or "the attachment", notice)
    if path and blocks[0]["source"]["type"] == "text":
        blocks[0]["title"] = clean(os.path.basename(path))
    return blocks
