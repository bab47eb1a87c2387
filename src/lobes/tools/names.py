"""Names of tools and of their arguments, as the API accepts them."""

import hashlib
import re
import unicodedata

from .._util.jsonio import Json, encode
from ..errors import ToolError

MAX_NAME_LENGTH = 64
_HASH_LENGTH = 10
_UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")
_LEGAL_ARGUMENT = re.compile(rf"[a-zA-Z0-9_.-]{{1,{MAX_NAME_LENGTH}}}")


def wire_name(name: str) -> str:
    """A tool's name as sent. It depends on no other tool's, so adding a tool never renames one."""
    safe = _UNSAFE.sub("_", name)
    return name if safe == name and 0 < len(name) <= MAX_NAME_LENGTH else _hashed(safe, name)


def _hashed(safe: str, name: str) -> str:
    mark = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:_HASH_LENGTH]
    return f"{safe[: MAX_NAME_LENGTH - _HASH_LENGTH - 1]}_{mark}"


class ArgumentNames:
    """Gives arguments such as `$top` and `größe` names that the API accepts, and maps a call's arguments back.

    The API restricts only the top level. No new name is also one of the tool's own, so `restore` takes either.
    """

    def __init__(self, schema: Json) -> None:
        taken = set(properties := schema.get("properties", ()))
        self._sent: dict[str, str] = {}
        for name in sorted(name for name in properties if not _LEGAL_ARGUMENT.fullmatch(name)):
            letters = unicodedata.normalize("NFKD", name.replace("ß", "ss"))
            sent = _UNSAFE.sub("_", "".join(it for it in letters if not unicodedata.combining(it))).strip("_")
            while sent in taken or not _LEGAL_ARGUMENT.fullmatch(sent):
                sent = _hashed(sent, sent + name)
            taken.add(sent)
            self._sent[name] = sent
        self._own = {sent: name for name, sent in self._sent.items()}

    def rename(self, args: Json) -> Json:
        return {self._sent.get(name, name): value for name, value in args.items()}

    def rename_schema(self, schema: Json) -> Json:
        if not self._sent:
            return schema
        properties = dict(schema["properties"])
        for name in self._sent:
            # The tool's description and its errors use its own names.
            rules = properties[name] if isinstance(properties[name], dict) else {}
            note = f"{rules.get('description', '')} (The tool calls this {encode(name).decode()}.)"
            properties[name] = rules | {"description": note.strip()}
        required = {"required": [self._sent.get(it, it) for it in schema["required"]]} if "required" in schema else {}
        return schema | {"properties": self.rename(properties)} | required

    def restore(self, args: Json) -> Json:
        if not self._own or not isinstance(args, dict):
            return args
        for sent, name in self._own.items():
            if sent in args and name in args:
                raise ToolError(f"The call did not run: {sent} and {name} are the same argument, so give only one.")
        return {self._own.get(name, name): value for name, value in args.items()}
