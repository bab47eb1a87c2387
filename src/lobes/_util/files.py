"""Reading whole files, within a limit."""

import os

from ..errors import ConfigError

MAX_FILE_BYTES = 90 * 2**20  # In base64 this nearly fills the largest request.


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
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name} is not UTF-8 text (line {line}): save it as UTF-8") from None
    if "\0" in text:
        raise ConfigError(f"{name} is not UTF-8 text (it holds NUL bytes): save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    return decode_text(read_bytes(path), os.fspath(path))


def check_size(size: int, limit: int, name: str) -> None:
    if size > limit:
        raise ConfigError(f"{name} is larger than the limit of {limit / 2**20:g} MiB")
