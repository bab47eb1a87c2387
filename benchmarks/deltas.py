"""Streamed text, in 20-byte deltas."""

from . import mock
from .contest import compared, contest


def measure():
    with mock.serving() as server, contest() as run:
        for trial, count, delivery, rounds, work, target in (
            ("deltas", 5000, "burst", 7, "5,000 deltas in a burst", 4),
            ("deltas", 5000, "paced", 3, "5,000 deltas, paced", 1.3),
            ("deltas", 50_000, "burst", 1, "50,000 deltas in a burst", None),
            ("deltas_sync", 5000, "burst", 7, "5,000 deltas in a burst, sync", None),
            ("deltas_sync", 5000, "paced", 3, "5,000 deltas, paced, sync", 1.5),
        ):
            results = run(trial, rounds, url=f"{server}/text/{count}/{delivery}", count=count)
            yield compared(work, "CPU ms", results, "cpu_ms", target)
