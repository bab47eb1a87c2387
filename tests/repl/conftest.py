import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.repls import write


@pytest.fixture
def repo(tmp_path):
    return write(tmp_path / "repo" / "app.py", "print(1)\n").parent


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """So that no test meets the real user's files."""
    monkeypatch.setenv("HOME", str(write(tmp_path / "home" / "diary.txt", "PRIVATE").parent))
    return tmp_path / "home"


@pytest.fixture
def scratch(monkeypatch):
    """Where a run keeps its files. It is short, for the sandbox's sockets."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


@pytest.fixture(scope="session")
def sandbox():
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    if not (shutil.which("bwrap") and shutil.which("socat")) or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("the sandbox needs bubblewrap, socat and user namespaces")
