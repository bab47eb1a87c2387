"""The peak resident memory of `lobes map`, CSV to CSV with its job on disk, at 200 in flight. Each size runs once, in
a process of its own, and the larger takes minutes."""

from . import mock
from .bulk import FORM, command
from .figures import Figure


def measure(few=10_000, many=1_000_000):
    with mock.serving() as server:
        peaks = {count: command(f"{server}/{FORM}", count)["megabytes"] for count in (few, many)}
    for count, megabytes in peaks.items():
        yield Figure(f"`lobes map`, {count:,} rows", "MB", megabytes)
    yield Figure(f"{many:,} rows against {few:,}", "times", peaks[many] / peaks[few], target=1.5)
