"""The terms under which facts, sessions and panels' items are indexed and searched."""

import re
import unicodedata

MAX_QUERY_TERMS = 64
_TERM_CHARS = 40
_SHORTEST_PREFIX = 4
# Scripts that put no spaces between words are indexed by the character.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ies|ied|ing|es|ed|(?<!s)s|e|y)$")


def terms_of(text: str) -> list[str]:
    """Words without case, accents or common English endings. These rules are part of the store's format."""
    folded = unicodedata.normalize("NFKD", text).casefold()
    bare = "".join(char for char in folded if not unicodedata.category(char).startswith("M"))
    return list(dict.fromkeys(_ENDING.sub("", word[:_TERM_CHARS]) for word in _WORD.findall(bare)))


def spans_of(query: str, limit: int = MAX_QUERY_TERMS) -> list[tuple[str, str]]:
    """For each word of a query, the first and the last term that it matches.

    A word also matches those that begin with it. A number does not, since 1042 is another order than 10427.
    """
    return [
        (term, term + "\U0010ffff" if len(term) >= _SHORTEST_PREFIX and not term[-1].isdigit() else term)
        for term in terms_of(query)[:limit]
    ]
