"""A tool loop with 4 KB results, unstreamed."""

from . import mock
from .contest import compared, contest


def measure():
    with mock.serving() as server, contest() as run:
        url = f"{server}/loop/100/burst"
        yield compared("Loop of 100 tool calls, in memory", "CPU ms", run("loop", 7, url=url), "cpu_ms", 2)
        results = run("loop_on_disk", 7, url=url)
        yield compared("Loop of 100 tool calls, on disk", "CPU ms", results, "cpu_ms", 5)
        results = run("team", 5, url=f"{server}/team/10/burst", helper_url=f"{server}/loop/1/burst", runs=5, calls=10)
        yield compared("Delegated call, whose child calls one tool", "CPU ms", results, "cpu_ms", 2)
        results = run("loop", 3, only=("lobes", "SDK"), url=f"{server}/loop/1000/burst")
        yield compared("Loop of 1,000 tool calls, in memory", "CPU ms", results, "cpu_ms")
