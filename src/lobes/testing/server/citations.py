"""The API's rules on asking for citations, and the citation that it would give for a scripted `Cited`."""

from .files import Files
from .script import Cited, Json, Request, blocks_of, invalid, new_id


def is_cited(block: Json) -> bool:
    return bool((block.get("citations") or {}).get("enabled"))


def check_citations(sources: list[Json], request: Request) -> None:
    for kind in ("document", "search_result"):
        if len({is_cited(block) for block in sources if block["type"] == kind}) > 1:
            raise invalid(f"Citations must be either enabled or disabled on all `{kind}` blocks, not a mixture.")
    if request.schema and any(map(is_cited, sources)):
        raise invalid("Citations cannot be enabled together with `output_config.format`.")


def cited_block(cited: Cited, request: Request, files: Files) -> Json:
    return {"type": "text", "text": cited.text, "citations": [_citation(cited, request, files)]}


def _citation(cited: Cited, request: Request, files: Files) -> Json:
    quote = cited.quote or cited.text
    if cited.url:
        place = {"url": cited.url, "title": cited.title or cited.url, "encrypted_index": new_id("index")}
        return {"type": "web_search_result_location", "cited_text": quote, **place}
    unread = []
    for kind in ("document", "search_result"):
        for index, block in enumerate(each for each in request.blocks if each["type"] == kind):
            if not is_cited(block) or cited.title not in (None, block.get("title")):
                continue
            if kind == "search_result":
                names = {"search_result_index": index, "source": block["source"], "title": block["title"]}
                place = _in_blocks("search_result_location", block["content"], quote)
            else:
                source = block["source"]
                names = {"document_index": index, "document_title": block.get("title")}
                names |= {"file_id": source["file_id"]} if source["type"] == "file" else {}
                if source["type"] == "content":
                    place = _in_blocks("content_block_location", blocks_of(source["content"]), quote)
                elif (text := _text(source, files)) is not None:
                    place = _in_text(text, quote)
                else:
                    unread.append(names)
                    continue
            if place and not cited.page:
                return place | names
    if not unread:
        raise LookupError(f"no document or search result with citations enabled holds {quote!r}")
    page = cited.page or 1
    pages = {"start_page_number": page, "end_page_number": page + 1}
    return {"type": "page_location", "cited_text": quote, **pages, **unread[0]}


def _text(source: Json, files: Files) -> str | None:
    """`None` for a PDF, which the simulator does not read."""
    file = files.get(source.get("file_id", ""))
    if file and file.media_type.startswith("text/"):
        return file.data.decode(errors="replace")
    return source["data"] if source["type"] == "text" else None


def _in_text(text: str, quote: str) -> Json:
    if (at := text.find(quote)) < 0:
        return {}
    return {"type": "char_location", "cited_text": quote, "start_char_index": at, "end_char_index": at + len(quote)}


def _in_blocks(kind: str, blocks: list[Json], quote: str) -> Json:
    """A block is the least that can be cited."""
    for at, block in enumerate(blocks):
        if quote in block.get("text", ""):
            return {"type": kind, "cited_text": block["text"], "start_block_index": at, "end_block_index": at + 1}
    return {}
