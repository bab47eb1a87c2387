"""The API's rules on images and PDFs."""

import base64
import re
import struct

from ...core.models import Model
from .script import Json, Rejection, invalid

MAX_IMAGE_BASE64 = 10 * 2**20
MAX_SIDE, MAX_SIDE_OF_MANY, MANY = 8000, 2000, 20
IMAGE_STARTS = {"image/jpeg": b"\xff\xd8\xff", "image/png": b"\x89PNG", "image/gif": b"GIF8", "image/webp": b"RIFF"}
PDF_PAGE = re.compile(rb"/Type\s*/Page\b")


def check_media(media: list[tuple[str, Json]], model: Model) -> None:
    most = 100 if model.context_window and model.context_window <= 200_000 else 600
    images = sum(block["type"] == "image" for _, block in media)
    if images > most:
        raise invalid(f"too many images: {images} > {most} maximum")
    pages = 0
    for path, block in media:
        source, path = block["source"], f"{path}.{block['type']}.source.base64"
        if source["type"] != "base64":
            continue
        try:
            data = base64.b64decode(source["data"], validate=True)
        except ValueError:
            raise invalid(f"{path}: invalid base64 data") from None
        if block["type"] == "image":
            _check_image(source, data, path, MAX_SIDE_OF_MANY if images > MANY else MAX_SIDE)
        else:
            pages += _pages(source, data, path)
    if pages > most:
        raise invalid(f"A maximum of {most} PDF pages may be provided.")


def _check_image(source: Json, data: bytes, path: str, max_side: int) -> None:
    if source["media_type"] not in IMAGE_STARTS:
        raise invalid(f"{path}.media_type: Input should be 'image/jpeg', 'image/png', 'image/gif' or 'image/webp'")
    if len(source["data"]) > MAX_IMAGE_BASE64:
        raise invalid(f"{path}: image exceeds 10 MB maximum: {len(source['data'])} bytes > {MAX_IMAGE_BASE64} bytes")
    if not data.startswith(IMAGE_STARTS[source["media_type"]]):
        raise invalid(f"{path}: Image does not match the provided media type {source['media_type']}")
    is_png = data[12:16] == b"IHDR" and len(data) >= 24
    if is_png and max(struct.unpack(">II", data[16:24])) > max_side:
        place = path.removesuffix(".image.source.base64").replace(".tool_result", "")
        raise Rejection(
            400,
            f"{path}.data: At least one of the image dimensions exceed max allowed size: {max_side} pixels",
            code="image_dimensions_too_large",
            details={"max_side_length_pixels": max_side, "paths": [place]},
        )


def _pages(source: Json, data: bytes, path: str) -> int:
    """Pages inside compressed object streams are not seen."""
    if source["media_type"] != "application/pdf":
        raise invalid(f"{path}.media_type: Input should be 'application/pdf'")
    if b"%PDF" not in data[:1024]:
        raise invalid(f"{path}.data: The PDF specified was not valid.")
    if re.search(rb"/Encrypt\s+\d+\s+\d+\s+R", data):
        raise invalid(f"{path}.data: The PDF specified is password protected.")
    return len(PDF_PAGE.findall(data))
