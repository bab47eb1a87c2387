"""The Files API: the files that code execution makes."""

import contextlib
import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .._util.jsonio import Json, decode
from .._util.sync import blocking
from ..core.citations import file_ids
from ..errors import LobesError
from .claude import Claude
from .retry import retrying


@dataclass(frozen=True)
class File:
    """A file that code execution made. It stays with the API until it is read."""

    id: str
    name: str
    claude: Claude = field(repr=False, compare=False)

    async def read(self) -> bytes:
        return await _get(self.claude, self.id, "/content")

    async def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write it into the folder, which its name cannot lead out of, beside any file of the same name."""
        data, name = await self.read(), re.sub(r"[^\w .()-]", "_", re.split(r"[/\\]", self.name)[-1]).strip(". ")
        first = Path(folder, name or "file")
        first.parent.mkdir(parents=True, exist_ok=True)
        path, number = first, 1
        while True:
            with contextlib.suppress(FileExistsError), path.open("xb") as file:
                file.write(data)
                return path
            path = first.with_stem(f"{first.stem} ({(number := number + 1)})")

    read_sync = blocking(read)
    save_sync = blocking(save)


async def add_file_names(claude: Claude, message: Json) -> None:
    """A reply gives only the ids of the files that it made. Their names are kept with it, where they can be had."""
    for id in file_ids(message["content"]):
        with contextlib.suppress(LobesError, ValueError, LookupError, TypeError):
            message.setdefault("file_names", {})[id] = decode(await _get(claude, id))["filename"]


async def _get(claude: Claude, id: str, part: str = "") -> bytes:
    import httpx2

    sdk, path = claude.route.sdk(), f"/v1/files/{quote(id, safe='')}{part}"
    get: Callable[[Claude], Awaitable[Any]] = lambda _: sdk.call(  # noqa: E731
        lambda client: client.get(path, cast_to=httpx2.Response, options={"follow_redirects": False})
    )
    content: bytes = (await retrying(get, [claude])).content
    return content
