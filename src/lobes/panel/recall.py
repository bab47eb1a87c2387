"""A panel's `History`, kept in memory and brought up to date with the store before each use.

It is a window on the stored decisions and nothing more, so every process sees the same one.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from .._util.jsonio import decode, encode
from .._util.threads import in_thread
from ..store import Row, Store, Tx, panels
from .decision import Decision
from .votes import RECENT_KEPT, RULED_KEPT, Ballot, Case, History, Verdict, Vote

R = TypeVar("R")


def summary(decision: Decision) -> bytes:
    """The decision without its item or any prose."""
    skipped = [it.reviewer for it in decision.votes if str(it.abstained) == "not_asked"]
    votes = [
        (it.reviewer, it.version, it.position, it.confidence) for it in decision.votes if it.reviewer not in skipped
    ]
    verdict, ruling = decision.verdict, decision.position if decision.rulings else None
    facts = (verdict.position, verdict.risk, verdict.audit_rate, verdict.draw, verdict.since)
    more = {"skipped": skipped, "unasked": verdict.unasked, "learnt": getattr(decision, "learnt", None)}
    rest = [{key: value for key, value in more.items() if value}] if any(more.values()) else []
    return encode((decision.id, decision.category, decision.positions, decision.vetoed, votes, facts, ruling, *rest))


class _News(NamedTuple):
    mark: panels.Mark
    rows: list[Row]
    whole: bool
    """The rows are the whole window, rather than what changed."""
    trust: list[Row]


class Recall:
    def __init__(
        self, panel: str, versions: Mapping[str, str], positions: tuple[str, ...], auto: Sequence[str] | None
    ) -> None:
        self._auto = auto
        self._panel = panel
        self._versions = versions
        self._known = panels.Mark(), History(tuple(versions), positions)
        self._working = threading.Lock()

    async def use(self, store: Store, category: str, work: Callable[[History], R]) -> R:
        """Call `work` off the event loop, and one at a time, so that items in flight share what it computes."""
        known = self._known
        news = await store.read(lambda tx: self._fetch(tx, known[0], category))

        def apply() -> R:
            with self._working:
                mark, history = self._known
                overtaken = self._known is not known and mark.epoch == news.mark.epoch and mark >= news.mark
                if mark != news.mark and not overtaken:
                    history = self._merged(history if mark.epoch == known[0].epoch else known[1], news)
                    self._known = news.mark, history
                current = (row for row in news.trust if self._versions.get(row[0]) == row[1])
                return work(replace(history, tallies={(row[0], category): row[3:] for row in current}))

        return await in_thread(apply)

    def auto(self, positions: Sequence[str], vetoed: bool) -> Sequence[str]:
        """By today's setting, for past ballots too: the error that counts is that of what may now be taken."""
        return () if vetoed else positions if self._auto is None else [it for it in positions if it in self._auto]

    def _fetch(self, tx: Tx, known: panels.Mark, category: str) -> _News:
        mark, trust = panels.mark(tx, self._panel), panels.trust(tx, self._panel, category)
        if mark.epoch != known.epoch or not 0 <= mark.clock - known.clock <= RECENT_KEPT:
            return _News(mark, panels.latest(tx, self._panel, RULED_KEPT, RECENT_KEPT), True, trust)
        return _News(mark, panels.changed_since(tx, self._panel, known.clock) if mark != known else [], False, trust)

    def _merged(self, history: History, news: _News) -> History:
        if news.whole:
            history = History(history.reviewers, history.positions)
        stored = {number: data for _, number, data in news.rows}
        cases = {number: self._case(number, data) for number, data in stored.items()}
        if ruled := {number: cases[number] for state, number, _ in news.rows if state == "ruled"}:
            history = replace(history, ruled=_latest(history.ruled, ruled, RULED_KEPT), memo={})
        return replace(history, recent=_latest(history.recent, cases, RECENT_KEPT))

    def _case(self, number: int, data: bytes) -> Case:
        id, category, positions, vetoed, cast, (position, risk, audit_rate, draw, since), ruling, *rest = decode(data)
        more = rest[0] if rest else {}
        skipped, unasked = (
            tuple(it for it in more.get(key, ()) if it in self._versions) for key in ("skipped", "unasked")
        )
        votes = {
            reviewer: None if voted is None else Vote(voted, confidence)
            for reviewer, version, voted, confidence in cast
            if self._versions.get(reviewer) == version
        }
        verdict = Verdict(position, "", risk=risk, audit_rate=audit_rate, draw=draw, since=since, unasked=unasked)
        ballot = Ballot(id, positions, votes, self.auto(positions, vetoed), category, unasked=skipped)
        return Case(number, ballot, verdict, ruling, more.get("learnt"))


def _latest(old: tuple[Case, ...], new: dict[int, Case], kept: int) -> tuple[Case, ...]:
    if not new or not old or min(new) > old[-1].number:
        return (*old, *(new[number] for number in sorted(new)))[-kept:]
    cases = {case.number: case for case in old} | new
    return tuple(cases[number] for number in sorted(cases)[-kept:])
