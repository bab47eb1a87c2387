"""Whether the process that holds a claim is still at work.

A lease that is not renewed proves little: the holder may be waiting for the GIL or for the store. So a lapsed lease
still stands, for a limited time, while there is another sign of life.
"""

import functools
import os
from pathlib import Path
from typing import NamedTuple

from .tx import Tx

LEASE_SECONDS = 10.0
LEASES_OF_GRACE = 60
"""A holder that seems alive and renews nothing for this many leases is taken to be stuck."""

_UNSURE = "?"  # Begins the name of a machine that another may share.


class Process(NamedTuple):
    machine: str
    """Where `pid` has its meaning."""
    pid: int
    started: int
    """Tells apart processes that had the same id. 0 if it is not known."""

    @property
    def name(self) -> str:
        return f"{self.machine} {self.pid} {self.started}"


@functools.cache
def this_process() -> Process:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        machine = f"{boot} {os.stat('/proc/self/ns/pid').st_ino} {os.uname().nodename}"
        return Process(machine, os.getpid(), _status("self")[1])
    except OSError:
        machine = _UNSURE + os.uname().nodename if os.name == "posix" else ""
        return Process(machine, os.getpid(), int.from_bytes(os.urandom(7)))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=this_process.cache_clear)


def is_live(tx: Tx, holder: Process, expires: int, lease: float) -> bool:
    """Whether a claim stands that `holder` last renewed until `expires`, for `lease` seconds."""
    state = _state(holder)
    if state == "dead":
        return False
    if expires > tx.now:
        return True
    if state == "stopped":
        return False
    if tx.was_away(lease):  # However long that lasted, the holder has not had its chance to renew.
        return True
    in_grace = tx.now < expires + LEASES_OF_GRACE * lease * 1000
    return in_grace and (state == "running" or tx.is_connected(holder.name))


def _state(holder: Process) -> str:
    """What this machine knows of the process: "running", "stopped" (as by Ctrl-Z), "dead" or "unknown"."""
    if not holder.machine or holder.machine != this_process().machine:
        return "unknown"
    sure = not holder.machine.startswith(_UNSURE)
    try:
        os.kill(holder.pid, 0)
    except ProcessLookupError:
        return "dead" if sure else "unknown"
    except PermissionError:
        pass  # It is another user's.
    try:
        letter, started = _status(str(holder.pid))
    except OSError:
        return "running"
    if holder.started not in (0, started):
        return "dead"
    return "stopped" if letter in (b"T", b"Z") else "running"


def _status(pid: str) -> tuple[bytes, int]:
    """A Linux process's state, and when it started."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return fields[0], int(fields[19])
