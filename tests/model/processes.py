"""The test's side of `host.py`: real processes that can be waited for and killed."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from support.serving import until


class Process:
    def __init__(self, pid, path):
        self._pid, self._path = pid, path

    def read(self, suffix):
        """Its "out", its "err", or its exit "code", which is empty unless it ended by itself."""
        return self._path.with_suffix(f".{suffix}").read_text()

    def has_ended(self):
        try:
            os.kill(self._pid, 0)
        except ProcessLookupError:
            return True
        return False

    def wait(self):
        until(self.has_ended, 60)
        return self

    def kill(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, number)
        self.wait()


class Host(subprocess.Popen):
    """Every process that it started ends with the `with` block."""

    def __init__(self, folder, env):
        command = [sys.executable, "-P", Path(__file__).with_name("host.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        super().__init__(command, env=os.environ | env, start_new_session=True, **pipes)
        self._folder, self._numbers, self._turn = folder, itertools.count(), threading.Lock()

    def start(self, **job):
        with self._turn:
            path = self._folder / f"job{next(self._numbers)}"
            for suffix in (".out", ".err", ".code"):
                path.with_suffix(suffix).touch()
            print(json.dumps(job | {"path": str(path)}), file=self.stdin, flush=True)
            return Process(int(self.stdout.readline()), path)
