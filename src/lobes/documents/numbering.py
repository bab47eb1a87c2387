"""The numbers of a Word file's clauses, such as "2.1" or "(a)". The file holds only the rules that give them."""

import re
from typing import Any

from docx2python import numbering_formats

_MAX_STYLE_DEPTH = 20
_LETTERS = {
    "lowerLetter": numbering_formats.lower_letter,
    "upperLetter": numbering_formats.upper_letter,
    "lowerRoman": numbering_formats.lower_roman,
    "upperRoman": numbering_formats.upper_roman,
}


def setting(element: Any, path: str) -> str | None:
    """The value of the setting at a path such as "pPr/pStyle". It is empty if the setting is only present."""
    found = None if element is None else element.find("{*}" + path.replace("/", "/{*}"))
    return None if found is None else _attribute(found, "val")


def is_on(element: Any, path: str) -> bool:
    return setting(element, path) in ("", "1", "true", "on")


def _attribute(element: Any, name: str) -> str:
    return str(element.get(element.tag[: element.tag.find("}") + 1] + name, ""))


def _by(name: str, parent: Any, tag: str) -> dict[str | None, Any]:
    return {} if parent is None else {_attribute(it, name): it for it in parent.iterfind("{*}" + tag)}


class Numbering:
    """Counts the paragraphs that it is shown, in order. `styles` and `numbering` are those parts of the file."""

    def __init__(self, styles: Any, numbering: Any) -> None:
        self._styles = _by("styleId", styles, "style")
        designs = _by("abstractNumId", numbering, "abstractNum")
        linked = {name: it for it in designs.values() if (name := setting(it, "styleLink"))}
        shared: dict[Any, tuple[dict[str | None, Any], dict[int, int]]] = {}
        self._lists: dict[str | None, tuple[dict[int, Any], dict[int, int]]] = {}
        """Each list's levels, and their counts. Lists of one design count together."""
        self._restarts: dict[tuple[str | None, int], int] = {}
        for id, listed in _by("numId", numbering, "num").items():
            design = designs.get(setting(listed, "abstractNumId"))
            design = linked.get(setting(design, "numStyleLink") or "", design)
            if design not in shared:
                shared[design] = (_by("ilvl", design, "lvl"), {})
            overrides = _by("ilvl", listed, "lvlOverride")
            levels = {}
            for at in range(9):
                override = overrides.get(str(at))
                own = None if override is None else override.find("{*}lvl")
                levels[at] = shared[design][0].get(str(at)) if own is None else own
                if start := setting(override, "startOverride"):
                    self._restarts[id, at] = int(start)
            self._lists[id] = (levels, shared[design][1])

    def label(self, paragraph: Any) -> str:
        """What stands in front of the paragraph, if anything."""
        id, depth = self._inherited(paragraph, "numId"), int(self._inherited(paragraph, "ilvl") or 0)
        levels, counts = self._lists.get(id, ({}, {}))
        if (level := levels.get(depth)) is None:
            return ""

        def start(at: int) -> int:
            return int(setting(levels[at], "start") or 0)

        for at in range(depth):
            counts.setdefault(at, start(at))
        counts[depth] = self._restarts.pop((id, depth), counts.get(depth, start(depth) - 1) + 1)
        for at in range(depth + 1, 9):
            if depth < int(setting(levels[at], "lvlRestart") or at):
                counts.pop(at, None)

        def number(found: re.Match[str]) -> str:
            at = int(found[1]) - 1
            format = None if is_on(level, "isLgl") else setting(levels[at], "numFmt")
            return _spelled(counts.get(at, start(at)), format)

        is_bullet = setting(level, "numFmt") == "bullet"
        text = "-" if is_bullet else re.sub(r"%([1-9])", number, (setting(level, "lvlText") or "")[:60])
        return "\t" * depth + text + "\t" if text else ""

    def _inherited(self, paragraph: Any, name: str) -> str | None:
        """A contract's clauses often get their numbers from a style."""
        holder, base = paragraph, "pPr/pStyle"
        for _ in range(_MAX_STYLE_DEPTH):
            if (value := setting(holder, f"pPr/numPr/{name}")) is not None or holder is None:
                return value
            holder, base = self._styles.get(setting(holder, base)), "basedOn"
        return None


def _spelled(count: int, format: str | None) -> str:
    if format in _LETTERS and 0 < count < 4000:
        laps, place = divmod(count - 1, 26) if format.endswith("Letter") else (0, count - 1)  # After z come aa and bb.
        return _LETTERS[format](place + 1) * min(laps + 1, 30)
    return "" if format == "none" else f"{count:02}" if format == "decimalZero" else str(count)
