"""Prompts that are long enough to cache, and where their marks are."""

import lobes
from lobes.testing.server.prompt import flatten

RULES = "Follow the house style, and be brief.\n" * 300
TWELVE_MINUTES = 720


def document(name, lines=600):
    return lobes.Document(text=f"A clause of the {name}.\n" * lines)


def marks(request):
    """The kind of each marked part, and its lifetime."""
    return [
        (part.role if part.role in ("tools", "preamble") else part.kind, part.marker.get("ttl", "5m"))
        for part in flatten(request)
        if part.marker
    ]


def look(word: str) -> str:
    """Look a word up."""
    return f"{word} means little. " * 200
