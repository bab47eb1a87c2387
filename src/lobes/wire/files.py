"""The Files API: files for the model to read, and those that code execution makes."""

import asyncio
import contextlib
import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol
from urllib.parse import quote

from .._util.checks import whole_number
from .._util.files import check_size
from .._util.jsonio import Json, clean, decode
from .._util.sync import blocking
from ..core.blocks import media_type
from ..core.citations import file_ids
from ..core.models.platforms import PLATFORMS
from ..errors import APIError, ConfigError, LobesError
from .retry import Retried, retrying
from .route import Route
from .transport import Upload

PATH = "/v1/files"
MAX_UPLOAD_BYTES = 500 * 2**20
NAMING_SECONDS = 10
"""How long a reply waits for the names of its files."""
_NAMED_AT_ONCE = 8
_MAX_NAME_BYTES = 200


class Account(Retried, Protocol):
    """What the Files API needs of a `Claude`."""

    route: Route
    idle_timeout: float

    @property
    def chain(self) -> Sequence["Account"]: ...


@dataclass(frozen=True)
class File:
    """A file that code execution made. It stays with the API until it is read."""

    id: str
    name: str
    claude: Account = field(repr=False, compare=False)

    async def read(self) -> bytes:
        await self._download(content := io.BytesIO())
        return content.getvalue()

    async def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write it into the folder, which its name cannot lead out of, beside any file of the same name."""
        first, partial = Path(folder, safe_name(self.name)), Path(folder, f".{os.urandom(8).hex()}.part")
        first.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                await self._download(file)
            return partial.replace(_claim(first))
        finally:
            partial.unlink(missing_ok=True)

    async def _download(self, into: IO[bytes]) -> None:
        errors: list[LobesError] = []
        for account in {it.route: it for it in self.claude.chain}.values():  # A fallback may have made it.
            try:
                return await _call(account, "GET", _path(self.id) + "/content", into)
            except (APIError, ConfigError) as error:
                errors.append(error)
        raise errors[0]

    read_sync = blocking(read)
    save_sync = blocking(save)


def safe_name(name: str) -> str:
    """A name that is one visible, ordinary file on any system."""
    name = re.sub(r"[^\w .()-]", "_", re.split(r"[/\\]", name)[-1]).lstrip(". -").rstrip(". ") or "file"
    if len(name.encode()) > _MAX_NAME_BYTES:
        stem, suffix = os.path.splitext(name)
        name = stem.encode()[: _MAX_NAME_BYTES - 40].decode(errors="ignore") + suffix[:10]
    is_device = re.fullmatch(r"(?i)con|prn|aux|nul|(com|lpt)\d", name.partition(".")[0].rstrip())
    return f"_{name}" if is_device else name


def _claim(first: Path) -> Path:
    """Create the first of `a.txt`, `a (2).txt` and so on that does not exist."""
    path, number = first, 1
    while True:
        with contextlib.suppress(FileExistsError), path.open("xb"):
            return path
        path = first.with_stem(f"{first.stem} ({(number := number + 1)})")


async def upload(claude: Account, source: str | os.PathLike[str] | bytes, name: str | None, expires: int | None) -> str:
    import mimetypes

    if not isinstance(source, str | os.PathLike | bytes):
        raise ConfigError(f"upload takes a path or bytes, not {type(source).__name__}")
    if isinstance(source, bytes):
        head, size = source[:1024], len(source)
    else:
        try:
            with Path(source).open("rb") as file:
                head, size = file.read(1024), os.fstat(file.fileno()).st_size
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot read {os.fspath(source)}: {getattr(error, 'strerror', error)}") from None
        source, name = Path(source), name or Path(source).name
    check_size(size, MAX_UPLOAD_BYTES, name or "the file")
    kind = media_type(head) or mimetypes.guess_type(name or "")[0]
    kind = kind or ("application/octet-stream" if b"\0" in head else "text/plain")
    name = re.sub(r'[<>:"|?*\\/\x00-\x1f]', "_", clean(name or f"file{mimetypes.guess_extension(kind) or ''}"))
    fields = {} if expires is None else {"expires_in_seconds": str(whole_number("expires", expires))}
    return await _field(claude, "POST", PATH, "id", Upload(name, kind, source, fields))


async def delete(claude: Account, id: str) -> None:
    await _call(claude, "DELETE", _path(id), io.BytesIO())


async def add_file_names(claude: Account, message: Json) -> None:
    """A reply gives only the ids of the files that it made. Their names are kept with it, where they can be had."""
    if not (ids := file_ids(message["content"])):
        return
    unnamed = iter(dict.fromkeys(ids))

    async def name_files() -> None:
        for id in unnamed:
            with contextlib.suppress(LobesError):
                name = await _field(claude, "GET", _path(id), "filename")
                message.setdefault("file_names", {})[id] = name

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(NAMING_SECONDS):
            await asyncio.gather(*(name_files() for _ in ids[:_NAMED_AT_ONCE]))


def _path(id: str) -> str:
    if not isinstance(id, str) or not id.strip("."):
        raise ConfigError(f"{id!r} is not the id of a file")
    return f"{PATH}/{quote(id, safe='')}"


async def _field(claude: Account, method: str, path: str, name: str, sent: Upload | None = None) -> str:
    await _call(claude, method, path, body := io.BytesIO(), sent)
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if isinstance(value := decode(body.getvalue())[name], str):
            return value
    raise APIError(f"the Files API's answer has no {name}: check base_url")


async def _call(claude: Account, method: str, path: str, into: IO[bytes], sent: Upload | None = None) -> None:
    transport = claude.route.transport()
    if not PLATFORMS[transport.platform].files:
        raise ConfigError(f"the Files API is not served on {transport.platform}: attach the file itself")

    async def attempt(_: Account) -> None:
        into.seek(0)
        into.truncate()
        await transport.transfer(method, path, into, sent, claude.idle_timeout)

    await retrying(attempt, [claude])
