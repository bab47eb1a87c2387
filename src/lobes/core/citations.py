"""What replies hold beside their text: citations, the results of server tools, and the files that those made."""

from collections.abc import Iterator, Sequence

from .._util.jsonio import Json
from ..events import Citation
from .log import Entry


def citations_in(content: Sequence[Json], answer: range) -> tuple[Citation, ...]:
    """The citations of these blocks. Their spans are in the `answer_text` of the blocks at the positions `answer`."""
    found: list[Citation] = []
    length, interrupted = 0, False
    for at, block in enumerate(content):
        span = None
        if at in answer:
            if block["type"] == "text":
                length += 2 if interrupted and block["text"] else 0
                span, length = (length, length + len(block["text"])), length + len(block["text"])
            interrupted = length > 0 and block["type"] != "text"
        if block["type"] == "text" and isinstance(cited := block.get("citations"), list):
            found += [_citation(it, span) for it in cited if isinstance(it, dict)]
    return tuple(found)


def _citation(cited: Json, span: tuple[int, int] | None) -> Citation:
    first, past = cited.get("start_page_number"), cited.get("end_page_number")
    pages = range(first, max(first + 1, past))[:1000] if isinstance(first, int) and isinstance(past, int) else ()
    source = _text(cited, "source")
    url = _text(cited, "url") or (source if source and source.startswith(("https://", "http://")) else None)
    title = _text(cited, "title") or _text(cited, "document_title")
    return Citation(_text(cited, "cited_text") or "", title, url, tuple(pages), span)


def server_result(block: Json) -> tuple[str, bool]:
    """What a person is shown of a server tool's result, and whether that is an error."""
    content = block.get("content")
    parts = [it for it in (content if isinstance(content, list) else [content]) if isinstance(it, dict)]
    failed = bool(block.get("is_error")) or any(part.get("error_code") or part.get("return_code") for part in parts)
    lines = [content] if isinstance(content, str) else [line for part in parts for line in _lines(part)]
    return "\n".join(lines), failed


def _lines(part: Json) -> Iterator[str]:
    if place := " ".join(filter(None, (_text(part, "title"), _text(part, "url")))):
        yield place
    yield from filter(None, (_text(part, name) for name in ("error_code", "text", "stdout", "stderr", "content")))
    if isinstance(references := part.get("tool_references"), list):
        yield from filter(None, (_text(it, "tool_name") for it in references))


def file_ids(content: Sequence[Json]) -> list[str]:
    """The ids of the files that code execution made in a reply."""
    results = (block.get("content") for block in content if block["type"].endswith("code_execution_tool_result"))
    lists = (result.get("content") for result in results if isinstance(result, dict))
    return [id for outputs in lists if isinstance(outputs, list) for it in outputs if (id := _text(it, "file_id"))]


def made_files(entries: Sequence[Entry]) -> dict[str, str]:
    """The names of the files that these entries' replies made, by their ids."""
    made: dict[str, str] = {}
    for reply in (entry for entry in entries if entry.kind == "reply"):
        made |= {id: _text(reply.data["message"].get("file_names"), id) or id for id in file_ids(reply.content)}
    return made


def _text(data: object, name: str) -> str | None:
    return data[name] if isinstance(data, dict) and isinstance(data.get(name), str) else None
