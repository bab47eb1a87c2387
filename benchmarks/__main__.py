"""python -m benchmarks [SECTION ...] [--publish]"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

from .figures import Figure, publish, table

SECTIONS = (
    "start",
    "calls",
    "loop",
    "deltas",
    "bill",
    "sessions",
    "bulk",
    "bulk_memory",
    "documents",
    "deferred",
    "panel",
    "repl",
    "serve",
    "search",
    "interfaces",
    "postgres",
    "workers",
)
ON_REQUEST = ("bulk_memory",)
"""Each takes over five minutes."""

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}")
parser.add_argument("--publish", action="store_true", help="write the figures and the chart into docs/")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(unknown)}")

with tempfile.TemporaryDirectory(prefix="lobes-bench-") as scratch:
    # Nothing of this machine's settings reaches a contestant, and none can reach the real API.
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": scratch,
        "TMPDIR": scratch,
        "ANTHROPIC_API_KEY": "made-up-key",
        "ANTHROPIC_BASE_URL": "http://127.0.0.1:9",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    for section in arguments.sections or [it for it in SECTIONS if it not in ON_REQUEST]:
        # A process of its own, so that one section's imports do not weigh on the next.
        code = f"from benchmarks import figures, {section}; figures.emit({section}.measure())"
        began = time.monotonic()
        output = subprocess.run(
            [sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, check=True
        ).stdout
        figures = [Figure(**fields) for fields in json.loads(output.splitlines()[-1])]
        print(f"\n## {section} ({time.monotonic() - began:.0f} s)\n\n{table(figures)}", flush=True)
        if arguments.publish and figures:
            publish(section, figures)
