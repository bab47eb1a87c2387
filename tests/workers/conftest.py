import contextlib
import csv
import os
from pathlib import Path

import pytest
from support.command import COMMAND
from support.serving import serving, shop
from support.temporal import Process, Temporal, Worker, why_unavailable


class Cluster:
    def __init__(self, stack, store, folder):
        self._stack, self.store, self.folder = stack, store, folder
        self.temporal = stack.enter_context(Temporal())
        self.workers = []

    def worker(self, *flags, folder=True, store=None, env=None):
        worker = Worker(self.temporal, store or self.store, *[self.folder] * folder, *flags, env=env)
        self.workers.append(self._stack.enter_context(worker))
        return worker

    def server(self):
        """It has no key, and so can do none of the work."""
        flags = ("--temporal", self.temporal.address)
        return self._stack.enter_context(serving(self.folder, self.store, *flags, env={"ANTHROPIC_API_KEY": ""}))

    def map(self, rows, *flags):
        """Starts `lobes map`, with no key, on a file whose rows are numbered from 0."""
        Path("in.csv").write_text("text\n" + "".join(f"SECRET row {number}\n" for number in range(rows)))
        command = [*COMMAND, "map", "in.csv", "--prompt", "{text}", "--out", "out.csv", "--job", "j", *flags]
        where = ("--store", self.store, "--temporal", self.temporal.address)
        return self._stack.enter_context(Process(*command, *where, env={"ANTHROPIC_API_KEY": ""}))

    def written(self):
        with open("out.csv", encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def rows(self, query):
        import psycopg

        with psycopg.connect(self.store, options="-c search_path=lobes") as db:
            return db.execute(query).fetchall()

    def restart_temporal(self):
        self.temporal = self._stack.enter_context(Temporal(self.temporal.port))

    async def histories(self):
        """Each workflow's, as Temporal stores it."""
        from temporalio.client import Client

        client = await Client.connect(self.temporal.address)
        found = [it async for it in client.list_workflows().map_histories()]
        return [b"".join(event.SerializeToString() for event in it.events) for it in found]


@pytest.fixture
def cluster(postgres, api, tmp_path, monkeypatch):
    if reason := why_unavailable():
        pytest.skip(reason)
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:
        yield (cluster := Cluster(stack, postgres.new_database(), shop(tmp_path / "shop")))
        for worker in cluster.workers:
            print(worker.output)
            assert "Traceback" not in worker.output
