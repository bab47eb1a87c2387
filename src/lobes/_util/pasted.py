"""What people leave in JSON and TOML that they type or paste. It is blanked, so an error keeps its line and column.

A JSON5 parser would take these too, but drops the backslashes of "C:\\Users" and respells numbers.
"""

import re
from typing import Any

from .jsonio import decode

NO_BREAK_SPACES = "\xa0\u2007\u202f"

_FENCED = r"(?s)(\s*+)```\w*[^\S\r\n]*([\r\n].*)"
# In each, the first group is what stays. A string that is not closed stays too, for the parser to report.
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = rf'((?:[^"/{NO_BREAK_SPACES}]++|{_STRING})++)|//[^\r\n]*|/\*(?s:.*?)\*/|(/\*(?s:.*))|[{NO_BREAK_SPACES}]'
_LAST_COMMA = rf'((?:[^",]++|{_STRING}|,(?!\s*+[\]}}]))++)|,'
_TOML_STRINGS = (r'"""(?s:[^\\]|\\.)*?(?:"{3,5}|\\?\Z)', r"'''(?s:.*?)(?:'{3,5}|\Z)", _STRING, r"'[^'\n]*'?")
_TOML_SPACE = f"({'|'.join(_TOML_STRINGS)}|#.*)|[{NO_BREAK_SPACES}]"


def unfenced(text: str) -> str:
    """Without the code fence around text that was copied from a chat."""
    if not (found := re.fullmatch(_FENCED, text)):
        return text
    return (found[1] + found[2]).rstrip().removesuffix("```")


def plain_json(text: str) -> str:
    """Without comments, and with no trailing comma or no-break space outside its strings."""
    return re.sub(_LAST_COMMA, _blanked, re.sub(_COMMENT, _blanked, text))


def decode_pasted(text: str) -> Any:
    """JSON that a person wrote, and never a model's reply. Raises `ValueError`."""
    return decode(plain_json(unfenced(text)))


def plain_toml(text: str) -> str:
    """Without a fence, and with no no-break space outside its strings."""
    return re.sub(_TOML_SPACE, _blanked, unfenced(text))


def _blanked(found: re.Match[str]) -> str:
    return found[0] if found.lastindex else re.sub(r"[^\n]", " ", found[0])
