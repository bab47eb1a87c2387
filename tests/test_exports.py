import inspect
import subprocess
import sys

import lobes

EXPORTS = """
APIError ApprovalRequired ConfigError InvalidOutputError LimitError LobesError NotFoundError RefusedError
ConflictError SessionBusyError StoreError ToolError TruncatedError
Atom Claude Cost Document Episode Price Result Stream Usage events
Context MCP tool
Agent
Prompt Row evaluate evaluate_sync read_table write_table
Repl
Calibrated Decision Panel Quorum Reviewer Unanimous Vote WeightedVote
costs costs_sync probe probe_sync upgrade_store upgrade_store_sync
"""


def test_the_exports_are_these_and_all_load():
    assert sorted(lobes.__all__) == sorted(EXPORTS.split())
    assert all(getattr(lobes, name) is not None for name in lobes.__all__)


def test_every_async_method_of_a_use_has_a_sync_twin():
    uses = [getattr(lobes, name) for name in ("Atom", "Repl", "Agent", "Panel") if name in lobes.__all__]
    for use in uses:
        for name, method in inspect.getmembers(use, inspect.isfunction):
            if not name.startswith("_") and (inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)):
                assert inspect.signature(getattr(use, f"{name}_sync")) == inspect.signature(method)


def test_importing_and_constructing_load_nothing_heavy():
    code = "import sys, lobes; lobes.Atom(); print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "lobes.atom" in loaded
    assert not loaded & {"PIL", "chardet", "openpyxl", "docx2python"}
    assert not loaded & {"anthropic", "aiohttp", "pydantic", "numpy", "rich", "click", "opentelemetry", "sqlite3"}
