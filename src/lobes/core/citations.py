"""What replies hold beside their text: citations, the results of server tools, and the files that those made."""

from collections.abc import Iterator, Sequence

from .._util.jsonio import Json
from ..events import Citation
from .log import Entry, last, withdrawn


def may_have_sources(entries: Sequence[Entry]) -> bool:
    """Whether a reply among these cites something or holds a server tool's result, or a child did. Most do not."""
    for entry in entries:
        if entry.kind == "result" and ("citations" in entry.data or "files" in entry.data):
            return True
        for block in entry.content if entry.kind == "reply" else ():
            if "citations" in block or "content" in block:
                return True
    return False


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
        if "citations" in block:
            found += [_citation(it, span) for it in _cited(block)]
    return tuple(found)


def citations_before_answer(turn: Sequence[Entry]) -> list[Citation]:
    """Those of what the model wrote on its way to a call, and of its children's answers. They have no span."""
    found: list[Citation] = []
    unanswered: list[Json] = []
    for entry in turn:
        if entry.kind == "reply":
            unanswered += cited_content(entry)
        elif entry.kind == "result":
            found += citations_in(unanswered, range(0))
            found += map(stored_citation, entry.data.get("citations", ()))
        if entry.kind in ("result", "note"):  # A note follows an answer that was not accepted.
            unanswered = []
    return found


def stored_citation(data: Json) -> Citation:
    """From lobes' own JSON, without the span, which is of another text."""
    return Citation(data["quote"], data.get("title"), data.get("url"), tuple(data["pages"]))


def _citation(cited: Json, span: tuple[int, int] | None) -> Citation:
    first, past = cited.get("start_page_number"), cited.get("end_page_number")
    pages = range(first, max(first + 1, past))[:1000] if isinstance(first, int) and isinstance(past, int) else ()
    url = _text(cited, "url") or _address(_text(cited, "source"))
    title = _text(cited, "title") or _text(cited, "document_title")
    return Citation(_text(cited, "cited_text") or "", title, url, tuple(pages), span)


def add_document_urls(log: Sequence[Entry], message: Json) -> None:
    """A reply cites a document by its place in the request. The addresses of those cited are kept with the reply."""
    cited = [it for block in message["content"] for it in _cited(block) if isinstance(it.get("document_index"), int)]
    if not cited:
        return
    compacted, skipped = last(log, "compaction"), withdrawn(log)
    start = max(0, int(log[compacted].data["keep"])) if compacted >= 0 else 0
    sent = (log[at] for at in range(start, len(log)) if at not in skipped)
    blocks = [block for it in sent if it.kind in ("user", "note", "result", "reply") for block in it.content]
    documents = [found for block in (*blocks, *message["content"]) if (found := _document(block))]
    for citation in cited:
        index, title = citation["document_index"], _text(citation, "document_title")
        urls = {url for name, url in documents[index : index + 1] if name == title}
        urls = urls or {url for name, url in documents if name == title}  # The request may have left some out.
        if len(urls) == 1 and (url := urls.pop()):
            message.setdefault("document_urls", {})[str(index)] = url


def cited_content(reply: Entry) -> list[Json]:
    """A reply's blocks, with the address in each citation of a document that has one."""
    if not isinstance(urls := reply.data["message"].get("document_urls"), dict):
        return reply.content
    return [
        block | {"citations": [{"url": urls.get(str(it.get("document_index")))} | it for it in _cited(block)]}
        for block in reply.content
    ]


def _cited(block: Json) -> list[Json]:
    cited = block.get("citations") if block["type"] == "text" else None
    return [it for it in cited if isinstance(it, dict)] if isinstance(cited, list) else []


def _document(block: Json) -> tuple[str | None, str | None] | None:
    """The title and address, if the block is a document or a fetched page."""
    if block["type"] == "document":
        return _text(block, "title"), _text(block.get("source"), "url") or _address(_text(block, "context"))
    if block["type"] == "web_fetch_tool_result" and (url := _text(block.get("content"), "url")):
        return _text(block["content"].get("content"), "title"), url
    return None


def _address(text: str | None) -> str | None:
    return text if text and text.lower().startswith(("https://", "http://")) else None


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
    results = [block.get("content") for block in content if block["type"].endswith("code_execution_tool_result")]
    if not results:
        return []
    lists = (result.get("content") for result in results if isinstance(result, dict))
    return [id for outputs in lists if isinstance(outputs, list) for it in outputs if (id := _text(it, "file_id"))]


def made_files(entries: Sequence[Entry]) -> dict[str, str]:
    """The names of the files that these entries' replies and children made, by their ids."""
    made: dict[str, str] = {}
    for entry in entries:
        if entry.kind == "reply":
            made |= {id: _text(entry.data["message"].get("file_names"), id) or id for id in file_ids(entry.content)}
        elif entry.kind == "result":
            made |= {file["id"]: file["name"] for file in entry.data.get("files", ())}
    return made


def _text(data: object, name: str) -> str | None:
    return data[name] if isinstance(data, dict) and isinstance(data.get(name), str) else None
