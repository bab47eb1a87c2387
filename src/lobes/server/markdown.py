"""Markdown as a tree of elements, which the console builds without ever parsing markup."""

import asyncio
import functools
import re
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from .._util.jsonio import clean
from .identity import changes_nothing
from .models import Body

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_CHARS = 200_000
"""A longer text stays plain, since odd input takes seconds for each megabyte."""
MAX_DEPTH = 40

_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)


class Markdown(Body):
    text: str


class Tree(BaseModel):
    nodes: list[Any] | None = Field(
        description="Each is a string, or `[tag, attributes, *nodes]`. Null if the text is too long or too deep."
    )


def markdown_routes(api: APIRouter) -> None:
    @api.post("/markdown")
    @changes_nothing
    async def render_markdown(given: Markdown) -> Tree:
        """Parse a reply for the console. It stores nothing. HTML stays text, and an image becomes a link."""
        return Tree(nodes=await asyncio.to_thread(_nodes, given.text) if len(given.text) <= MAX_CHARS else None)


def _nodes(text: str) -> list[Any] | None:
    """The nodes of a text, or `None` if it is nested too deeply to show whole."""
    path: list[list[Any]] = [[]]
    for block in _parser().parse(clean(text)):
        for token in block.children or () if block.type == "inline" else [block]:
            if len(path) > MAX_DEPTH:
                return None
            if token.hidden:  # The paragraphs of a tight list.
                continue
            if token.nesting == 1:
                path[-1].append(opened := _opened(token))
                path.append(opened)
            elif token.nesting == -1:
                path.pop()
            else:
                path[-1].append(_leaf(token))
    return path[0]


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # The parser drops what lies below its own limit of depth, so ours comes first.
    return MarkdownIt("js-default", {"html": False, "maxNesting": 2 * MAX_DEPTH})


def _opened(token: "Token") -> list[Any]:
    if token.tag == "a":
        return _link(str(token.attrs["href"]))
    if style := token.attrs.get("style"):
        return [token.tag, {"data-align": str(style).removeprefix("text-align:")}]
    return [token.tag, {"start": token.attrs["start"]} if "start" in token.attrs else {}]


def _leaf(token: "Token") -> Any:
    match token.type:
        case "fence" | "code_block":
            return ["pre", {}, token.content.removesuffix("\n")]
        case "code_inline":
            return ["code", {}, token.content]
        case "softbreak" | "hardbreak" | "hr":
            return [token.tag, {}]
        case "image":
            return [*_link(str(token.attrs["src"])), f"Image: {token.content or 'no description'}"]
    return token.content


def _link(address: str) -> list[Any]:
    """Any other address could lead into the console itself, or run something."""
    return ["a", {"href": address}] if _LINK.match(address) else ["span", {}]
