"""Typed calls, unstreamed."""

from . import mock
from .contest import compared, contest


def measure():
    with mock.serving() as server, contest() as run:
        for fields, calls in ((4, 200), (40, 100), (400, 20)):
            url = f"{server}/form/{fields}/burst"
            for trial, door, target in (("typed", "async", 3), ("typed_sync", "sync", 2)):
                results = run(trial, 7, url=url, fields=fields, calls=calls)
                work = f"Typed call, {fields} fields, {door}"
                yield compared(work, "CPU ms", results, "cpu_ms", target if fields < 400 else None)
        results = run("typed", 3, url=f"{server}/form/4/10", fields=4, calls=1000, in_flight=200)
        yield compared("200 calls in flight", "calls/s", results, "per_second", 3, more_is_better=True)
