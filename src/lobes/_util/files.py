"""Reading whole files, within a limit."""

import contextlib
import os
import re
from collections.abc import Callable

from ..errors import ConfigError

MAX_FILE_BYTES = 90 * 2**20  # In base64 this nearly fills the largest request.

_PADDING = re.compile(rb"(?<!\0)\0++(?=[\r\n]|\Z)")  # What fixed-width exports leave at the end of a line.


def read_bytes(path: str | os.PathLike[str], limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            check_size(size, limit, os.fspath(path))
            data = file.read() if size else file.read(limit + 1)  # Pipes and devices report no size.
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {os.fspath(path)}: {getattr(error, 'strerror', error)}") from None
    check_size(len(data), limit, os.fspath(path))
    return data


def decode_text(data: bytes, name: str) -> str:
    """For formats that are always UTF-8, such as JSON and TOML."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name} is not UTF-8 text (line {line}): save it as UTF-8") from None
    if "\0" in text:
        raise ConfigError(f"{name} is not UTF-8 text (it holds NUL bytes): save it as UTF-8")
    return _unix_lines(text)


def guess_text(data: bytes, name: str, notice: Callable[[str], None] | None = None) -> str:
    """Text in any common encoding. `notice` is told of one that is not UTF-8."""
    with contextlib.suppress(ConfigError):
        return decode_text(data, name)
    if _is_text(unpadded := _PADDING.sub(b"", data), "utf-8") and len(unpadded) > len(data) * 0.75:
        return decode_text(unpadded, name)
    encoding = guess_encoding(data, name)
    if notice:
        notice(f"{name} was read as {encoding}")
    return _unix_lines(data.decode(encoding).removeprefix("\ufeff"))


def guess_encoding(data: bytes, name: str) -> str:
    """An encoding that reads all of the data as text. It is "utf-8-sig" for all valid UTF-8."""
    if _is_text(data, "utf-8-sig"):
        return "utf-8-sig"
    _refuse_mixed(data, name)
    import chardet

    encoding = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data))["encoding"]
    if encoding is None or not _is_text(data, encoding):
        cause = " (it holds NUL bytes)" if b"\0" in data else ""
        raise ConfigError(f"{name} is not text in any common encoding{cause}")
    return encoding


def _refuse_mixed(data: bytes, name: str) -> None:
    """UTF-8 with a stray byte is in no other encoding either, and a guess would garble all its accents."""
    text = data.decode(errors="replace")
    wrong = text.count("\ufffd")
    if b"\0" not in data and len(text) - len(text.encode("ascii", "ignore")) >= 2 * wrong:
        line = text.count("\n", 0, text.find("\ufffd")) + 1
        raise ConfigError(f"{name} is UTF-8 text, but line {line} holds bytes that are not")


def _is_text(data: bytes, encoding: str) -> bool:
    try:
        return "\0" not in data.decode(encoding)
    except UnicodeError:
        return False


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    return decode_text(read_bytes(path), os.fspath(path))


def check_size(size: int, limit: int, name: str) -> None:
    if size > limit:
        raise ConfigError(f"{name} is larger than the limit of {limit / 2**20:g} MiB")
