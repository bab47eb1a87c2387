"""Durable turns a second from one process on a real PostgreSQL, against a model that answers at once.

A turn is a message to a new session, one call of a writing tool, and the answer. Each side runs with 1, 8 and 64 turns
in flight, and its best rate counts.
"""

import sys

from tests.support import postgres

from . import mock
from .contest import compared, contest

CONTESTANTS = {"lobes": "with_lobes", "LangGraph": "with_langchain"}
IN_FLIGHT = (1, 8, 64)
SECONDS = 1


def measure():
    if reason := postgres.why_unavailable():
        print(f"postgres: not measured, since {reason}", file=sys.stderr)
        return
    with mock.serving() as model, postgres.Postgres() as server, contest(CONTESTANTS) as run:
        where = {"url": f"{model}/loop/1/burst", "database": server.new_database()}
        results = {count: run("durable_turns", 3, **where, in_flight=count, seconds=SECONDS) for count in IN_FLIGHT}
    for count, result in results.items():
        yield compared(f"Durable turns, {count} in flight", "turns/s", result, "per_second", more_is_better=True)
    best = {name: max((it[name] for it in results.values()), key=lambda it: it["per_second"]) for name in CONTESTANTS}
    yield compared("Durable turns on PostgreSQL, at saturation", "turns/s", best, "per_second", 5, more_is_better=True)
    yield compared("One of those turns, in the client's process", "CPU ms", best, "cpu_ms")
