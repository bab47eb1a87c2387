"""The time of day, which a simulator can move on."""

import contextlib
import functools
import os
import time
from pathlib import Path

from . import redirect

SKIPPED_FILE = "LOBES_SIMULATED_CLOCK"
"""The variable that tells a child process in which file a simulator writes the seconds that it has skipped."""

skipped = 0.0
"""By the simulators that run in this process."""


def now() -> float:
    if not redirect.current and (path := os.environ.get(SKIPPED_FILE)):
        with contextlib.suppress(OSError, ValueError):
            return time.time() + float(Path(path).read_bytes())
    return time.time() + skipped


@functools.lru_cache(1)
def http_date(text: str | None) -> float | None:
    if not text:
        return None
    from email.utils import mktime_tz, parsedate_tz

    with contextlib.suppress(ValueError, OverflowError):
        return mktime_tz(parsed) if (parsed := parsedate_tz(text)) else None
    return None
