"""The XML inside an xlsx or ods file, read a piece at a time."""

import io
import zipfile
from collections.abc import Collection, Iterator
from typing import TypeAlias
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser
from xml.parsers import expat

from ...errors import ConfigError
from .sheets import Allowance

MAX_UNPACKED_BYTES = 512 * 2**20
MAX_ELEMENT_BYTES = 16 * 2**20

Found: TypeAlias = tuple[str, Element, tuple[Element, ...]]
"""An element's name without its namespace, the element, and those that it is inside."""


class Archive:
    def __init__(self, data: bytes, allowance: Allowance) -> None:
        self._zip, self._allowance = zipfile.ZipFile(io.BytesIO(data)), allowance
        self._parts = {part.filename.replace("\\", "/").lower(): part for part in self._zip.infolist()}
        self._unpacked = 0
        if sum(part.file_size for name, part in self._parts.items() if name.endswith(".xml")) > MAX_UNPACKED_BYTES:
            raise self._too_large()

    def has(self, name: str) -> bool:
        return name.lower() in self._parts

    def elements(self, name: str, wanted: Collection[str]) -> Iterator[Found]:
        """Each wanted element once it is whole. The rest of the tree is dropped as it is read."""
        builder = TreeBuilder()
        top, parser, pending = builder.start("top", {}), XMLParser(target=builder), 0
        for piece in self._pieces(name):
            parser.feed(piece)
            pending += len(piece)
            for found in _taken(top, wanted, (), whole=False):
                pending = 0
                yield found
            if pending > MAX_ELEMENT_BYTES:
                raise self._allowance.over(f"has a row of more than {MAX_ELEMENT_BYTES // 2**20} MiB")
        parser.close()
        yield from _taken(top, wanted, (), whole=True)

    def _pieces(self, name: str) -> Iterator[bytes]:
        part = self._parts[name.lower()]
        if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ConfigError(f"{self._allowance.name} is packed in a way that Office does not use")
        # ElementTree cannot be told to refuse entities, so a second parser reads as far as they could be defined.
        prolog, started = expat.ParserCreate(), list[str]()
        prolog.EntityDeclHandler = self._refuse_entities
        prolog.StartElementHandler = lambda tag, _: started.append(tag)
        with self._zip.open(part) as file:
            while piece := file.read(2**16 if started else 2**10):
                self._unpacked += len(piece)
                if self._unpacked > 2 * MAX_UNPACKED_BYTES:  # Many sheets can share one part.
                    raise self._too_large()
                if not started:
                    prolog.Parse(piece)
                yield piece

    def _refuse_entities(self, *_: object) -> None:
        raise ConfigError(f"{self._allowance.name} defines XML entities, which Office never does")

    def _too_large(self) -> ConfigError:
        return self._allowance.over(f"unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB")


def local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _taken(node: Element, wanted: Collection[str], above: tuple[Element, ...], *, whole: bool) -> Iterator[Found]:
    """Removes the children that are complete. While `node` is not whole, its last child may still be growing."""
    done, above = node[:] if whole else node[:-1], (*above, node)
    del node[: len(done)]
    for child in done:
        if (name := local_name(child)) in wanted:
            yield name, child, above
        elif len(child):
            yield from _taken(child, wanted, above, whole=True)
    if len(node) and local_name(node[-1]) not in wanted:
        yield from _taken(node[-1], wanted, above, whole=False)
