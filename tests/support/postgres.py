"""A real, throwaway PostgreSQL server on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

PASSWORD = "throwaway-secret"


def find_binaries():
    """The folder of the server's programs, or `None`."""
    on_path = shutil.which("initdb")
    if on_path:
        return Path(on_path).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(installed, key=lambda initdb: float(initdb.parts[-3]), default=None)
    return newest and newest.parent


def why_unavailable():
    if find_spec("psycopg") is None:
        return 'the "postgres" extra is not installed'
    if find_binaries() is None:
        return "no PostgreSQL server is installed (initdb is neither on PATH nor under /usr/lib/postgresql)"
    return None


class Postgres:
    """`with Postgres() as server: url = server.new_database()`."""

    def __init__(self, fsync=True):
        """Without `fsync`, only a crash of the whole machine loses a commit, and a restart need not flush each file."""
        self.fsync = fsync
        self.binaries = find_binaries()
        self.user = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
        self.numbers = itertools.count()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        # Root's own TMPDIR may be closed to the server's user.
        self.folder = Path(tempfile.mkdtemp(prefix="lobes-postgres-", dir="/tmp" if self.user else None))
        self.data = self.folder / "data"
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, self.user)
        self._run("initdb", "-U", "lobes", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale", "-N")
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")
            settings.write(f"max_connections = 300\nfsync = {self.fsync}\n")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def _run(self, program, *args):
        command = [self.binaries / program, "-D", self.data, *args]
        done = subprocess.run(command, user=self.user, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    @property
    def running(self):
        return (self.data / "postmaster.pid").exists()

    def start(self, standby=False):
        """A standby is read-only until it is promoted."""
        if standby:
            (self.data / "standby.signal").touch()
        if not self.running:
            self._run("pg_ctl", "-w", "-l", "log", "start")

    def promote(self):
        self._run("pg_ctl", "-w", "promote")

    def stop(self, mode="fast"):
        """With "immediate", as in a crash."""
        if self.running:
            self._run("pg_ctl", "-w", "-m", mode, "stop")

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def url(self, database):
        return f"postgresql://lobes:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        import psycopg

        name = f"test{next(self.numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)
