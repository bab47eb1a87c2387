"""The Files API: what was uploaded, and what scripted code has made."""

import mimetypes
from collections.abc import Callable
from dataclasses import dataclass

from .limits import timestamp
from .script import Failure, Json, Rejection, new_id

LIFETIMES = range(3600, 7_776_001)


@dataclass(frozen=True)
class File:
    id: str
    name: str
    data: bytes
    media_type: str
    made: bool
    """By a tool. Only such a file can be downloaded."""
    created: float
    expires: float | None

    def describe(self) -> Json:
        return {
            "id": self.id,
            "type": "file",
            "filename": self.name,
            "mime_type": self.media_type,
            "size_bytes": len(self.data),
            "created_at": timestamp(self.created),
            "downloadable": self.made,
            "expires_at": self.expires and timestamp(self.expires),
        }


class Files(dict[str, File]):
    """By id, oldest first."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now

    def add(
        self, name: str, data: bytes | str, media_type: str | None = None, *, made: bool, lifetime: int | None = None
    ) -> File:
        media_type = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        data, now = data.encode() if isinstance(data, str) else data, self._now()
        file = File(new_id("file"), name, data, media_type, made, now, lifetime and now + lifetime)
        self[file.id] = file
        return file

    def find(self, id: str) -> File:
        if id not in self:
            raise Rejection(404, f"File not found: {id}")
        return self[id]

    def unexpired(self, id: str) -> File:
        file = self.find(id)
        if file.expires and file.expires <= self._now():
            raise Rejection(404, f"File {id} has expired", code="file_expired")
        return file

    def check(self, sources: list[Json], foreign: bool) -> None:
        """Each file that a request names must be here, unless it may be the real API's."""
        for block in sources:
            source = block if block["type"] in ("container_upload", "search_result") else block["source"]
            if "file_id" in source and (source["file_id"] in self or not foreign):
                self.unexpired(source["file_id"])

    def download(self, id: str) -> File:
        file = self.unexpired(id)
        if not file.made:
            raise Failure(400, f"File {id} is not downloadable", code="file_not_downloadable")
        return file
