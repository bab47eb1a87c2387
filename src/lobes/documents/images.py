"""Images as the API takes them: in one of its formats, upright, and small enough."""

import base64
import io
import itertools
import threading
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from .._util.extras import require
from .._util.files import MAX_FILE_BYTES, check_size
from .._util.jsonio import Json
from ..core.blocks import media_block, media_type
from ..errors import ConfigError

if TYPE_CHECKING:
    from PIL.Image import Image

FITTED_SIDE = 2000  # The most that the API takes however many images a history holds.
MAX_LARGE_IMAGES = 20
MAX_PAGES = 100
MAX_PAGE_PIXELS = 120_000_000
MAX_PIXELS = 1_000_000_000  # All pages together: a hundred of A4 at 300 dpi.

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "HEIF", "AVIF")
_ORIENTATION = 0x0112
_MAX_PNG_BYTES = 2**20
_decoding = threading.Semaphore(4)  # A photo takes hundreds of megabytes, and a bulk run reads many at once.


def image_blocks(data: bytes, name: str, notice: Callable[[str], None]) -> list[Json]:
    """An image for each page. One that is fit to send is sent as it is."""
    fault = f"{name} is not in a format that the API takes"
    if media_type(data):
        try:
            block = media_block(data, name)
        except ConfigError as error:
            fault = str(error)
        else:
            if not _is_turned(data):
                return [block]
            fault = f"{name} is not upright"
    return _converted(data, name, fault, notice)


def _converted(data: bytes, name: str, fault: str, notice: Callable[[str], None]) -> list[Json]:
    """`fault` says why it cannot be sent as it is."""
    try:
        require("documents", "PIL", "pillow_heif")
        with _decoding:
            pages, changes = _convert(data)
    except ConfigError as error:
        raise ConfigError(f"{fault}, and {error}") from None
    except Exception as error:  # A damaged file can fail anywhere in the decoders.
        reason = "it is damaged" if "cannot identify" in str(error) else error
        raise ConfigError(f"{fault}, and cannot be converted: {reason}") from None
    check_size(sum(map(len, pages)), MAX_FILE_BYTES, name)
    notice(f"{name} was {', '.join(changes)}")
    return [media_block(page, name) for page in pages]


def fit_many(blocks: list[Json], notice: Callable[[str], None]) -> list[Json]:
    """One message's blocks. Once it holds many images, the API takes none that is large."""
    if sum(block["type"] == "image" for block in blocks) <= MAX_LARGE_IMAGES:
        return blocks
    import imagesize

    fitted = list(blocks)
    for at, block in enumerate(blocks):
        if block["type"] == "image" and block["source"]["type"] == "base64":
            data = base64.b64decode(block["source"]["data"])
            if max(imagesize.get(io.BytesIO(data))) > FITTED_SIDE:
                name = block.get("title") or f"attachment {at + 1}"
                fault = f"{name} is too large for one of more than {MAX_LARGE_IMAGES} images"
                fitted[at] = block | _converted(data, name, fault, notice)[0]
    return fitted


def _is_turned(data: bytes) -> bool:
    """Whether a tag says to turn it. The model sees the pixels and not the tag."""
    if b"Exif\0\0" not in data[: 2**17] and b"eXIf" not in data[: 2**17] and not data.startswith(b"RIFF"):
        return False
    if find_spec("PIL") is None:
        return False
    from PIL import Image

    try:
        return Image.open(io.BytesIO(data)).getexif().get(_ORIENTATION) in range(2, 9)
    except Exception:  # Damaged tags say nothing, and the API may still read the pixels.
        return False


def _convert(data: bytes) -> tuple[list[bytes], list[str]]:
    """The pages, and what was done to them."""
    import pillow_heif
    from PIL import Image, ImageOps, ImageSequence

    pillow_heif.register_heif_opener()
    Image.init()
    image = Image.open(io.BytesIO(data), formats=[it for it in _FORMATS if it in Image.OPEN])
    is_photo = image.format in ("JPEG", "MPO", "HEIF", "AVIF")
    pages: list[bytes] = []
    turned = scaled = False
    count = _count_pages(image)
    for page in itertools.islice(ImageSequence.Iterator(image), count) if count > 1 else [image]:
        scale = FITTED_SIDE / max(page.size)
        scaled |= scale < 1
        turned |= page.getexif().get(_ORIENTATION) in range(2, 9)
        page.draft(None, (max(1, int(page.width * scale)), max(1, int(page.height * scale))))  # A JPEG decodes smaller.
        flat = _flattened(ImageOps.exif_transpose(_with_square_pixels(page)))
        flat.thumbnail((FITTED_SIDE, FITTED_SIDE))
        pages.append(_encoded(flat, is_photo))
    changes = {
        "turned upright": turned,
        f"scaled to at most {FITTED_SIDE} pixels a side": scaled,
        f"converted from {image.format} to {count} images": count > 1,
        f"converted from {image.format}": count == 1 and not media_type(data),
    }
    return pages, [change for change, made in changes.items() if made] or ["compressed to fit"]


def _count_pages(image: "Image") -> int:
    """Reads only headers, so that a small file of vast pages is refused before any is decoded."""
    from PIL import ImageSequence

    count = pixels = 0
    for page in ImageSequence.Iterator(image) if image.format == "TIFF" else [image]:
        count, pixels = count + 1, pixels + page.width * page.height
        if count > MAX_PAGES:
            raise ConfigError(f"has more than {MAX_PAGES} pages: split it")
        if page.width * page.height > MAX_PAGE_PIXELS or pixels > MAX_PIXELS:
            limits = f"{MAX_PAGE_PIXELS // 10**6} megapixels a page and {MAX_PIXELS // 10**6:,} in all"
            raise ConfigError(f"is too large to convert: the limit is {limits}")
    if image.format == "TIFF":
        image.seek(0)
    return count


def _with_square_pixels(page: "Image") -> "Image":
    """A fax has half as many lines to the inch as it has columns, and would look squashed."""
    across, down = map(float, page.info.get("dpi", (0, 0))) if page.format == "TIFF" else (0, 0)
    if not (down and 1.5 < across / down < 5) or page.getexif().get(_ORIENTATION, 1) != 1:
        return page
    flat = _flattened(page)
    flat.thumbnail((FITTED_SIDE, FITTED_SIDE))
    return flat.resize((flat.width, round(flat.height * across / down)))


def _flattened(image: "Image") -> "Image":
    """In 8-bit grey or colour, on white."""
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # Deep grey, which a plain conversion would clip to white.
        image = image.convert("F")
        brightest = image.getextrema()[1]
        assert isinstance(brightest, float)
        return image.point(lambda value: value * (255 / (brightest or 1))).convert("L")
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB")


def _encoded(image: "Image", is_photo: bool) -> bytes:
    """PNG keeps print sharp, and JPEG keeps a photo small."""
    image.info.clear()
    if not is_photo:
        image.save(png := io.BytesIO(), "PNG", compress_level=3)
        if png.tell() <= _MAX_PNG_BYTES:
            return png.getvalue()
    image.save(jpeg := io.BytesIO(), "JPEG", quality=88)
    return jpeg.getvalue()
