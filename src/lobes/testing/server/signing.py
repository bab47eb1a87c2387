"""Signatures that bind thinking to all that came before it. They are stateless, so any process can check them."""

import base64
import hmac

from ...core.models import Model, find
from .prompt import THINKING, Part, canonical, digest, part
from .script import Json, Request, blocks_of, invalid
from .settings import Settings

KEY = b"lobes simulator"
MARK = "Sim0"
MAC_SIZE = 12

# Whose thinking each model can read, beyond its own and that of the models that are not listed.
_V5 = "opus/v5 fable/v5 mythos/v5"
_V51 = f"{_V5} opus/v5.5 fable/v5.1 mythos/v5.1"
_V52 = f"{_V51} sonnet/v5.5 haiku/v5.5 fable/v5.2 mythos/v5.2"
READS = {
    f"claude/{reader}": {f"claude/{writer}" for writer in (reader, *writers.split())}
    for reader, writers in {
        "opus/v5.6": "opus/v5 opus/v5.5 sonnet/v5.5 haiku/v5.5 sonnet/v5.6",
        "sonnet/v5.6": "sonnet/v5.5 haiku/v5.5",
        "fable/v5.2": _V52,
        "mythos/v5.2": _V52,
        "fable/v5.1": _V51,
        "mythos/v5.1": _V51,
        "opus/v5.5": "opus/v5 sonnet/v5.5 haiku/v5.5",
        "sonnet/v5.5": "haiku/v5.5",
        "haiku/v5.5": "",
        "opus/v5": "",
        "fable/v5": _V5,
        "mythos/v5": _V5,
    }.items()
}


def _seal(claims: list[str], text: str) -> str:
    payload = "|".join(claims).encode()
    return MARK + base64.b64encode(_mac(payload, text) + payload).decode()


def _unseal(signature: str, text: str) -> list[str] | None:
    try:
        raw = base64.b64decode(signature.removeprefix(MARK), validate=True)
    except ValueError:
        return None
    return raw[MAC_SIZE:].decode().rsplit("|", 3) if raw[:MAC_SIZE] == _mac(raw[MAC_SIZE:], text) else None


def _mac(payload: bytes, text: str) -> bytes:
    return hmac.digest(KEY, payload + b"\0" + text.encode(errors="surrogatepass"), "sha256")[:MAC_SIZE]


def _signature(block: Json) -> str:
    return str(block.get("signature", block.get("data")))


def _summary(block: Json) -> str:
    return canonical([block.get("content"), block.get("tool_changes") or None])


class Binding:
    """Checks the thinking of a request, and then signs that of its reply."""

    def __init__(self, request: Request, model: Model, parts: list[Part], settings: Settings) -> None:
        self.request, self.model, self.settings = request, model, settings
        self.read: list[Part] = []
        """The parts that reach the model."""
        self.transformations: list[Json] = []
        self._head = self._messages = b""
        self._previous = ""
        self._adjacent = False
        for each in parts:
            if each.kind not in THINKING:
                self._pass(each)
                self.read.append(each)
            elif self._admit(each):
                self.read.append(each)

    def sign(self, content: list[Json]) -> None:
        for block in content:
            if block["type"] in THINKING:
                claims = [self.model.id, self._prefix(), self._previous, "adjacent" * self._adjacent]
                field = "signature" if block["type"] == "thinking" else "data"
                block.setdefault(field, _seal(claims, block.get("thinking", "")))
                self._link(block)
            elif block["type"] == "compaction" and self.request.get("compaction"):
                # A checking model vouches for what it summarized, so that the turns kept after it stay valid.
                covered = self._messages if self.model.prefix_check != "none" else digest(self._messages)
                block.setdefault("signature", _seal([covered.hex()], _summary(block)))
            elif block is not content[-1]:
                self._pass(part("assistant", "", block))

    def _prefix(self) -> str:
        return digest(self._head, self._messages)[:12].hex()

    def _link(self, block: Json) -> None:
        self._previous, self._adjacent = _signature(block)[:20], True

    def _pass(self, each: Part) -> None:
        self._adjacent = False
        if each.role in ("tools", "preamble"):
            self._head = digest(self._head, each.digest)
        elif each.kind == "compaction" and each.block.get("signature"):
            claims = _unseal(each.block["signature"], _summary(each.block))
            if not claims and not self.settings.foreign_signatures:
                raise invalid(f"{each.path}: Invalid `signature` in `compaction` block")
            self._messages = bytes.fromhex(claims[0]) if claims and len(claims) == 1 else each.digest
        else:
            self._messages = digest(self._messages, each.digest)

    def _admit(self, each: Part) -> bool:
        claims = _unseal(_signature(each.block), each.block.get("thinking", ""))
        if not claims or len(claims) != 4:
            if not self.settings.foreign_signatures:
                raise invalid(f"{each.path}: {self._forgery(each)}")
            return True
        writer_id, prefix, previous, adjacent = claims
        writer = find(writer_id)
        in_chain = previous == self._previous or not (self._previous or adjacent)
        sound = writer.prefix_check == "none" or (in_chain and prefix == self._prefix())
        if sound:
            self._link(each.block)
        if writer.slug in READS and writer.slug not in READS.get(self.model.slug or "", ()):
            self._note("thinking_dropped", each, "model")
            return False
        return sound or self.model.prefix_check == "none" or self._mismatch(each)

    def _mismatch(self, each: Part) -> bool:
        behavior = (self.request.get("thinking", {}).get("block_binding") or {}).get("prefix_mismatch_behavior")
        if not behavior and self.settings.old_account and self.model.prefix_check == "by_account":
            self._note("thinking_mismatch_allowed", each, "prefix")
            return True
        if behavior == "drop_block" or (not behavior and self.request.custom_id):
            self._note("thinking_dropped", each, "prefix")
            return False
        raise invalid(
            f"{self._merged_path(each)}: Invalid `signature` in `thinking` block. The block is bound to a different "
            'conversation. Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
        )

    def _note(self, kind: str, each: Part, cause: str) -> None:
        self.transformations.append({"type": kind, "path": each.path, "reason": f"{cause}_binding_mismatch"})

    def _forgery(self, each: Part) -> str:
        later = self.request["messages"][int(each.path.split(".")[1]) + 1 :]
        if _signature(each.block).startswith(MARK) and all(message["role"] != "assistant" for message in later):
            return "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified."
        return "Invalid `signature` in `thinking` block"

    def _merged_path(self, each: Part) -> str:
        """This error counts neighbours of one role as one message, and a system message as part of the user's."""
        _, i, _, j = each.path.split(".")
        turn, offset, last = -1, 0, None
        for index, message in enumerate(self.request["messages"][: int(i) + 1]):
            if (assistant := message["role"] == "assistant") != last:
                turn, offset, last = turn + 1, 0, assistant
            offset += len(blocks_of(message.get("content"))) if index < int(i) else int(j)
        return f"messages.{turn}.content.{offset}"
