"""A panel's record in the store. Each function is the work of one transaction."""

from contextlib import suppress
from dataclasses import astuple, replace
from datetime import UTC, datetime

from .._util.jsonio import decode, encode
from ..errors import ConfigError, ConflictError, NotFoundError, StoreError
from ..store import Claim, Tx, panels, revoke
from .decision import Decision, Progress, Ruling
from .figures import Tally
from .items import Item, spelled
from .recall import summary


def read(stored: panels.Stored) -> Decision:
    return Decision.from_json(decode(stored.trail) | {"item": decode(stored.item)})


def find(tx: Tx, panel: str, id: str) -> panels.Stored:
    stored = panels.find(tx, panel, id)
    if stored is None or not stored.number:
        raise NotFoundError(f"panel {panel!r} has {'not yet decided' if stored else 'no'} item {id!r}")
    return stored


def begin(tx: Tx, panel: str, item: Item, claim: Claim) -> tuple[Decision | Progress, bool]:
    """The item's decision and whether a callback is owed for it; or else, with the claim, its reviews so far."""
    stored = panels.find(tx, panel, item.id)
    if not (stored and stored.number):
        claim.take(tx)
        stored = panels.find(tx, panel, item.id)  # The last holder may have finished meanwhile.
        if stored and stored.number:
            claim.release(tx)
    if stored is None:
        panels.begin(tx, panel, item.id, item.encoded, _NO_PROGRESS)
        return Progress(), False
    if not item.is_same(stored.item):
        raise ConfigError(
            f"panel {panel!r} already has an item {item.id!r} with other content: use a new id, or erase it"
        )
    if stored.number:
        return read(stored), bool(stored.owed) and panels.set_owed(tx, panel, item.id, False)
    return Progress.from_json(decode(stored.trail)), False


_NO_PROGRESS = encode(Progress().to_json())


def decide(tx: Tx, panel: str, decision: Decision, claim: Claim) -> Decision:
    number = panels.tick(tx, panel)  # The panel's lock comes before the claim's, as in `erase`.
    claim.release(tx)
    decision = replace(decision, number=number, at=_now(tx))
    _save(tx, panel, decision, number)
    return decision


def rule(
    tx: Tx, panel: str, id: str, position: str, by: str | None, note: str, if_version: str | None = None
) -> tuple[Decision, bool]:
    """The decision as it now stands, and whether its position is news to the callback."""
    clock = panels.tick(tx, panel)
    before = read(stored := find(tx, panel, id))
    if (allowed := spelled(position, before.positions)) is None:
        raise ConfigError(f"{position!r:.80} is no position of item {id!r}: use one of {list(before.positions)}")
    is_stale = if_version not in (None, before.version)
    # A repeat is the last ruling, or the one that followed the version which its sender saw.
    earlier = before.ruling_on(str(if_version)) if is_stale else next(reversed(before.rulings), None)
    if earlier and astuple(earlier)[:3] == (allowed, by, note):
        return before, bool(stored.owed) and panels.set_owed(tx, panel, id, False)
    if is_stale:
        raise ConflictError(f"item {id!r} has changed since it was read, and was left as it is: {before.why}")
    after = replace(before, rulings=(*before.rulings, Ruling(allowed, by, note, _now(tx))))
    _count(tx, panel, before, -1)
    _save(tx, panel, after, clock)
    return after, bool(stored.owed) or after.position != before.position


def erase(tx: Tx, panel: str, ids: list[str] | None) -> int:
    panels.tick(tx, panel)
    panels.new_epoch(tx, panel)
    if ids is None:
        revoke(tx, "panel", panel)
        return panels.delete_all(tx, panel)
    for id in ids:
        revoke(tx, "panel", panel, id)
        with suppress(StoreError):  # A damaged item can be erased, though not taken out of the sums.
            if (stored := panels.find(tx, panel, id)) is None:
                raise NotFoundError(f"panel {panel!r} has no item {id!r}, so nothing was erased")
            if stored.number:
                _count(tx, panel, read(stored), -1)
        panels.delete(tx, panel, id)
    return len(ids)


def _save(tx: Tx, panel: str, decision: Decision, clock: int) -> None:
    unruled, ruled = ("automatic", "checked") if decision.verdict.automatic else ("waiting", "ruled")
    state = ruled if decision.rulings else unruled
    panels.save(tx, panel, decision.id, state, decision.number, clock, summary(decision), encode(decision.trail()))
    _count(tx, panel, decision, 1)


def _count(tx: Tx, panel: str, decision: Decision, sign: int) -> None:
    """Add a decision to the sums, or take it out."""
    panels.add_counts(tx, panel, decision.at.date().isoformat(), [sign * n for n in astuple(Tally.of(decision))])
    if decision.rulings:
        cast = (review for review in decision.votes if review.position is not None)
        changes = ((it.reviewer, it.version, sign * (it.position == decision.position), sign) for it in cast)
        panels.add_trust(tx, panel, decision.category, changes)


def _now(tx: Tx) -> datetime:
    return datetime.fromtimestamp(tx.now / 1000, UTC)
