"""What one of Claude Code's writes would change, as a unified diff for the person who approves it."""

import contextlib
import difflib
import io
from pathlib import Path

from .._util.jsonio import Json, decode

MAX_COMPARED_BYTES = 2**20  # Comparing can take quadratic time.


def diff_of(cwd: Path, path: Path, tool: str, args: Json) -> str:
    """`path` is the real path of the file, inside `cwd`."""
    name, exists, text = str(path.relative_to(cwd)), path.exists(), _text_of(path)
    old, new, remark = "", str(args.get("content", "")), "all of its present content is replaced"
    if tool == "NotebookEdit":
        mode = args.get("edit_mode", "replace")
        old = "" if mode == "insert" else _cell_source(text, args.get("cell_id"))
        new = "" if mode == "delete" else str(args.get("new_source", ""))
        remark = f"{mode} at cell {args.get('cell_id', 'one')}"
    elif tool == "Edit":
        old, new, every = str(args.get("old_string", "")), str(args.get("new_string", "")), args.get("replace_all")
        remark = f"{'each' if every else 'one'} occurrence of this text"
        # Claude Code matches across line endings, and removes the line break after deleted text.
        if text is not None and old and old in (text := text.replace("\r\n", "\n")):
            old += "\n" if not new and not old.endswith("\n") and f"{old}\n" in text else ""
            old, new, remark = text, text.replace(old, new, -1 if every else 1), ""
    elif text is not None:
        old, remark = text, ""
    header = f"--- {f'a/{name}' if exists else '/dev/null'}\n+++ b/{name}"
    header += f"\t({remark})\n" if remark and exists else "\n"
    lines = list(difflib.unified_diff(_lines(old), _lines(new)))[2:]
    return header + "".join(it if it.endswith("\n") else f"{it}\n\\ No newline at end of file\n" for it in lines)


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _text_of(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_COMPARED_BYTES:
            return path.read_bytes().decode(errors="replace")
    return None


def _cell_source(notebook: str | None, cell_id: object) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        cells = decode(notebook or "")["cells"]
        named = [cell for cell in cells if cell.get("id") == cell_id]
        return "".join((named[0] if named else cells[int(str(cell_id).removeprefix("cell-"))])["source"])
    return ""
