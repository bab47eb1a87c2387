"""Folders for a Repl to work in, and ways to see what it left behind."""

import json
import os
import subprocess
import time
from pathlib import Path

from lobes.testing.server.script import text_of


def disk(root):
    """Every file under `root`, with its content or its link's target."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            if path.is_symlink() or path.is_file():
                found[str(path.relative_to(root))] = os.readlink(path) if path.is_symlink() else path.read_bytes()
    return found


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def git(cwd, *args):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    subprocess.run(["git", *identity, *args], cwd=cwd, check=True, capture_output=True)


def results(request):
    """The text of each tool result in the request, and whether it is an error."""
    blocks = [block for message in request["messages"] for block in message["content"] if isinstance(block, dict)]
    return [(text_of(it.get("content")), bool(it.get("is_error"))) for it in blocks if it["type"] == "tool_result"]


def said(request):
    """The conversation as one text."""
    return json.dumps(request["messages"], ensure_ascii=False)


def processes_in(folder):
    """The live processes that work in `folder`."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if (entry / "cwd").readlink().is_relative_to(folder):
                found.append((entry / "comm").read_text().strip())
        except OSError:
            continue
    return found


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
