"""Input and output that the commands share."""

import codecs
import getpass
import itertools
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from .._util.files import MAX_FILE_BYTES, check_size, guess_text, read_bytes, read_text
from .._util.jsonio import Json, decode, encode
from .._util.pasted import decode_pasted
from ..core.episode import Episode
from ..core.models import EFFORTS
from ..core.result import Result
from ..documents import Document
from ..errors import ConfigError
from ..events import Citation
from ..loop.inputs import Brief
from .schemas import is_short_schema, short_schema

MAX_EPISODE_BYTES = 2**30
QUOTE_CHARS = 200

FILE = click.Path(dir_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
model_option = click.option("--model", "-m", metavar="MODEL", help="A slug or a model id; see `lobes models`.")
max_tokens_option = click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="Cap on each reply.")
temporal_option = click.option(
    "--temporal", metavar="ADDRESS", help="Hand the work to `lobes worker`, through this Temporal server."
)
store_option = click.option("--store", metavar="PATH|URL", help="A SQLite file or a postgresql:// URL.")
schema_option = click.option(
    "--schema",
    metavar="FILE|FIELDS",
    help="A JSON Schema file, or fields such as 'team: billing|shipping, urgent: bool'.",
)
effort_option = click.option("--effort", type=click.Choice(EFFORTS), help="How hard the model thinks.")
brief_option = click.option(
    "--brief", "briefs", multiple=True, metavar="TEXT|PATH", help="Instructions: text, a file or a folder. Repeatable."
)
attach_option = click.option("--attach", multiple=True, type=FILE, help="A document, image or text file. Repeatable.")
cite_option = click.option("--cite", is_flag=True, help="Have the answer cite the attachments.")
save_option = click.option(
    "--save",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    metavar="FOLDER",
    help="Save the files that code execution makes here.",
)
episode_option = click.option("--episode", type=FILE, help="Continue the conversation in this file, and save it there.")

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Text that cannot steer a terminal."""
    return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def say(text: str, end: str = "\n") -> None:
    """To stdout. A pipe gets the text exactly, in UTF-8."""
    if sys.stdout.isatty():
        encoding = sys.stdout.encoding or "utf-8"  # What the terminal cannot show becomes a question mark.
        click.echo((inert(text) + end).encode(encoding, "replace").decode(encoding), nl=False)
    else:
        click.echo((text + end).encode(errors="replace"), nl=False)


def say_json(data: Any) -> None:
    """`data` may hold models, dataclasses and Decimals."""
    say(json.dumps(decode(encode(data)), indent=2 if sys.stdout.isatty() else None, ensure_ascii=False))


def remark(text: str, dim: bool = False) -> None:
    """To stderr."""
    click.secho(inert(text), err=True, dim=dim or None)


def say_table(columns: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
    """Cells are shown as text. The columns named in `right` are aligned right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    heads = (Column(name, justify="right" if name in right else "left", overflow="fold") for name in columns)
    table = Table(*heads, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text("" if cell is None else inert(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000, color_system=None)
    with console.capture() as drawn:
        console.print(table)
    say("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def say_result(
    result: Result[Any], as_json: bool, typed: bool = False, shown: bool = False, save: Path | None = None
) -> None:
    """The answer to stdout, unless it was `shown` as it came; notices and the bill to stderr.

    Sources follow the prose that is printed here, and otherwise go to stderr. Made files are saved in `save`.
    """
    sources, marks = numbered_sources(result.citations)
    if as_json:
        say_json(result.to_json())
    elif typed or not (shown or isinstance(result.output, str)):
        say_json(result.output)
    elif not shown:
        say("\n".join([_marked(result.output, marks), *(["", *sources] if sources else ())]))
        sources = []
    for line in sources:
        remark(line)
    for notice in result.notices:
        _note(notice)
    tokens = f"{result.usage.prompt_tokens:,} in, {result.usage.output_tokens:,} out"
    remark(f"{result.cost} · {result.model} · {tokens} · {result.elapsed:.1f} s", dim=True)
    for file in result.files:
        remark(f"saved {file.save_sync(save)}" if save else f"made {_one_line(file.name)} ({file.id}), not saved")


def numbered_sources(citations: Sequence[Citation]) -> tuple[list[str], dict[int, str]]:
    """A numbered line for each source, and the numbers that belong at each place in the answer."""
    numbers: dict[str, int] = {}
    marks: dict[int, str] = {}
    for citation in citations:
        pages = citation.pages
        where = pages and (f"page {pages[0]}" if len(pages) == 1 else f"pages {pages[0]}-{pages[-1]}")
        name = ", ".join(dict.fromkeys(it for it in (citation.title, where, citation.url) if it)) or "a document"
        quote = citation.quote.strip()
        quote = quote if len(quote) <= QUOTE_CHARS else quote[: QUOTE_CHARS - 1] + "…"
        mark = f"[{numbers.setdefault(_one_line(f'{name}: “{quote}”' if quote else name), len(numbers) + 1)}]"
        if citation.span and mark not in marks.setdefault(citation.span[1], ""):
            marks[citation.span[1]] += mark
    return [f"[{number}] {line}" for line, number in numbers.items()], marks


def _marked(answer: str, marks: dict[int, str]) -> str:
    places = [0, *sorted(marks)]
    pieces = ((answer[start:end], marks[end]) for start, end in itertools.pairwise(places))
    return "".join(text.rstrip() + mark + text[len(text.rstrip()) :] for text, mark in pieces) + answer[places[-1] :]


def _one_line(text: str) -> str:
    return inert(" ".join(text.split()))


def _note(text: str) -> None:
    remark(f"note: {text}")


def attachments(paths: Sequence[Path], cite: bool) -> list[Path | Document]:
    """What `attach=` takes."""
    if cite and not paths:
        raise click.UsageError("--cite needs a file to cite: add --attach")
    return [Document(path, cite=True) if cite else path for path in paths]


def user_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return None


def read_prompt(prompt: str | None) -> str:
    """Piped input, then the argument."""
    piped = ""
    if sys.stdin is not None and not sys.stdin.isatty():
        data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        check_size(len(data), MAX_FILE_BYTES, "the piped input")
        piped = guess_text(data, "the piped input", _note).strip("\n")
    return "\n\n".join(part for part in (piped, prompt) if part and part.strip())


def read_briefs_option(briefs: Sequence[str]) -> list[Brief] | None:
    """A value is a path if that exists or it is spelled like one, so that a mistyped file is not sent as text."""
    spelled = re.compile(r"[~.]{0,2}[/\\].*|\S*[/\\]\S*|\S+\.\w{1,8}|.*\.(md|txt|markdown|rst)", re.IGNORECASE)
    for brief in briefs:
        if spelled.fullmatch(brief) and not os.path.exists(brief):
            raise ConfigError(f"cannot read {brief}: no such file or folder. If it is text, write it as a sentence.")
    return [Path(brief) if os.path.exists(brief) else brief for brief in briefs] or None


def read_schema(given: str | Path | None) -> Json | type[str]:
    """What `output=` takes, from a file, from JSON or from a few words."""
    if given is None:
        return str
    path, is_file = str(given), os.path.exists(given)
    is_json = not is_file and re.match(r'\s*\{\s*["}]', path)
    if not (is_file or is_json) and is_short_schema(path):
        return short_schema(path)
    try:
        schema = decode_pasted(path if is_json else read_text(path))
    except ValueError as error:
        raise ConfigError(f"{path} is not JSON: {error}") from None
    if not isinstance(schema, dict):
        raise ConfigError(f"{path} is not a JSON Schema: it must hold an object")
    return schema


def read_episode(path: Path | None) -> Episode | None:
    """`None` for a file yet to be written. Fails now, before any money is spent, if it could not be."""
    if path is None:
        return None
    if not ((folder := path.resolve().parent).is_dir() and os.access(folder, os.W_OK)):
        raise ConfigError(f"cannot save {path}: the folder {folder} is missing or read-only")
    data = read_bytes(path, MAX_EPISODE_BYTES).removeprefix(codecs.BOM_UTF8) if path.exists() else b""
    try:
        return Episode.loads(data) if data.strip() else None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def write_private(path: Path, text: str) -> None:
    """Owner-only, and renamed into place, so that a failure leaves the old file whole."""
    path = path.resolve()
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(handle, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(handle)
        os.replace(draft, path)
    except OSError as error:
        raise OSError(f"cannot save {path}: {error.strerror}") from None
    finally:
        Path(draft).unlink(missing_ok=True)
