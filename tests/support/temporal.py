"""A real, throwaway Temporal development server on loopback, and `lobes worker` processes for it."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

PATIENCE = 60


def why_unavailable():
    if find_spec("temporalio") is None:
        return 'the "temporal" extra is not installed'
    if shutil.which("temporal") is None:
        return "no Temporal development server is installed (temporal is not on PATH)"
    return None


class Process:
    """Killed at the end of a `with` block."""

    def __init__(self, *command, env=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            env={name: it for name, it in os.environ.items() if not name.startswith("TEMPORAL_")} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._log.close()

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def exit_code(self, seconds=PATIENCE):
        return self.process.wait(seconds)

    def when(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.05)
        return self


class Temporal(Process):
    """`with Temporal() as server: server.address`. It forgets everything when it ends."""

    def __init__(self, port=None):
        with socket.create_server(("127.0.0.1", port or 0)) as probe:
            self.port = probe.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._cli = ["temporal", "--disable-config-file", "--disable-config-env"]
        super().__init__(*self._cli, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", self.port)

    def __enter__(self):
        with contextlib.ExitStack() as unless_ready:
            unless_ready.push(self)
            self.when(lambda: f":{self.port}" in self.output and self._has_its_namespace())
            unless_ready.pop_all()
        return self

    def _has_its_namespace(self):
        command = [*self._cli, "workflow", "count", "--address", self.address]
        return subprocess.run(command, capture_output=True).returncode == 0


class Worker(Process):
    def __init__(self, temporal, store, *arguments, env=None):
        command = [sys.executable, "-m", "lobes", "worker", *arguments]
        super().__init__(*command, "--temporal", temporal.address, "--store", store, env=env)

    def ready(self):
        return self.when(lambda: "Working for" in self.output)
