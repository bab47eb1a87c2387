"""Every Python example in the README and the docs runs, and every link between pages leads somewhere."""

import ast
import asyncio
import inspect
import re
import sys
import types
from pathlib import Path

import pytest

import lobes
from lobes.testing import plausible

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Each is padded, so that a traceback gives the line of the page."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, claude, tmp_path, monkeypatch):
    claude.reply(plausible, times=None)
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    with asyncio.Runner() as runner:
        for example in examples(page):
            code = compile(example, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(outcome := eval(code, vars(module))):
                runner.run(outcome)
    assert not claude.rejected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_has_every_export_and_every_argument():
    rows = (ROOT / "docs/reference.md").read_text(encoding="utf-8").splitlines()
    for name in lobes.__all__:
        assert any(f"`{name}`" in row for row in rows), name
    for name in ("Atom", "Agent", "Panel", "Repl", "Claude", "Price", "Prompt", "MCP", "Reviewer", "Vote"):
        listed = next(row for row in rows if row.startswith(f"| [`{name}`]")).split(" | ")[1]
        assert re.findall(r"`(\w+)`", listed) == list(inspect.signature(getattr(lobes, name)).parameters)
