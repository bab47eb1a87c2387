"""A panel's record in the store. Each function is the work of one transaction."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from datetime import UTC, datetime
from typing import Literal

from .._util.jsonio import decode, encode
from ..errors import ConfigError, ConflictError, NotFoundError, StoreError
from ..store import Claim, Tx, panel_terms, panels, revoke
from .decision import Decision, Progress, Review, Ruling, Undecided
from .figures import Tally
from .items import Item, item_id, spelled, unpacked
from .recall import summary


def read(stored: panels.Stored) -> Decision:
    return Decision.from_json(decode(stored.trail) | {"item": decode(stored.item)})


def read_undecided(stored: panels.Stored) -> Undecided:
    item, so_far = unpacked(decode(stored.item)), Progress.from_json(decode(stored.trail))
    return Undecided(item_id(item["id"]), item, tuple(so_far.reviews), so_far.cost)


def find(tx: Tx, panel: str, id: str) -> panels.Stored:
    stored = panels.find(tx, panel, id)
    if stored is None or not stored.number:
        raise NotFoundError(f"panel {panel!r} has {'not yet decided' if stored else 'no'} item {id!r}")
    return stored


def vetoing(tx: Tx, panel: str, ids: Sequence[str]) -> set[str]:
    """The reviewers that asked for a person on any of these items."""
    trails = (decode(stored.trail) for id in ids if (stored := panels.find(tx, panel, id)))
    return {vote["reviewer"] for trail in trails for vote in trail["votes"] if vote["escalate"]}


def check_same(panel: str, item: Item, stored: panels.Stored) -> None:
    if not item.is_same(stored.item):
        fields = ", ".join(f"{it!r:.40}" for it in item.differences(stored.item)[:5])
        raise ConfigError(
            f"panel {panel!r} already has an item {item.id!r} with other content in {fields}: "
            "give it as it was, use a new id, or erase it"
        )


def progress(stored: panels.Stored, item: Item) -> Progress:
    """Without the votes for positions that the panel has dropped since."""
    found = Progress.from_json(decode(stored.trail))
    kept = {id: it for id, it in found.reviews.items() if it.position in (None, *item.positions)}
    return found if kept == found.reviews else replace(found, reviews=kept, verdict=None)


def unfinished(stored: panels.Stored, item: Item) -> Progress | None:
    """What `process` would go on from, or `None` if the item is decided."""
    if _met_an_outage(stored):
        return _before_the_outage(stored)
    return None if stored.number else progress(stored, item)


def begin(tx: Tx, panel: str, item: Item, claim: Claim, reopen: bool = False) -> tuple[Decision | Progress, bool]:
    """The item's decision and whether a callback is owed for it; or else, with the claim, its reviews so far.

    With `reopen`, an item that format 1 escalated for an outage counts as undecided.
    """
    stored = panels.find(tx, panel, item.id)
    if not (stored and stored.number):
        claim.take(tx)
        stored = panels.find(tx, panel, item.id)  # The last holder may have finished meanwhile.
        if stored and stored.number:
            claim.release(tx)
            reopen = False
    if stored is None:
        panels.begin(tx, panel, item.id, item.encoded, _NO_PROGRESS)
        return Progress(), False
    check_same(panel, item, stored)
    if reopen and _met_an_outage(stored):
        panels.tick(tx, panel)
        if (stored := panels.find(tx, panel, item.id)) and _met_an_outage(stored):  # Now that no ruling can come.
            return _reopen(tx, panel, stored, claim), False
        return begin(tx, panel, item, claim)
    return (read(stored), bool(stored.owed)) if stored.number else (progress(stored, item), False)


_NO_PROGRESS = encode(Progress().to_json())
_OUTAGE = re.compile(
    r"(40[1-489]|429|5\d\d) \S+: |400 .*(credit balance|usage limit|spend limit)|cannot (reach|connect)|"
    r"timed out|the (connection|stream|endpoint answered|MCP server .* did not answer)"
)


def _met_an_outage(stored: panels.Stored) -> bool:
    """Format 1 stored an outage as an abstention, with the error's text. Its trails have no "learnt"."""
    if stored.state != "waiting" or "learnt" in decode(stored.trail):
        return False
    return any(map(_is_outage, read(stored).votes))


def _is_outage(review: Review) -> bool:
    return review.abstained == "failed" and _OUTAGE.match(review.reasoning) is not None


def _before_the_outage(stored: panels.Stored) -> Progress:
    old = read(stored)
    reviews = {it.reviewer: it for it in old.votes if not _is_outage(it)}
    kept = Progress(reviews, old.usage, old.cost, escalated=not stored.owed)
    for review in filter(_is_outage, old.votes):
        if review.usage.output_tokens:  # It may have called a writing tool, and no log says so: it is offered none.
            kept.logs[review.reviewer] = "", {"lost": []}
    return kept


def _reopen(tx: Tx, panel: str, stored: panels.Stored, claim: Claim) -> Progress:
    claim.take(tx)
    old, kept = read(stored), _before_the_outage(stored)
    _count(tx, panel, old, -1)
    panels.new_epoch(tx, panel)
    panels.delete(tx, panel, old.id)
    panels.begin(tx, panel, old.id, stored.item, encode(kept.to_json()))
    return kept


def decide(tx: Tx, panel: str, decision: Decision, claim: Claim, owed: bool) -> Decision:
    number = panels.tick(tx, panel)  # The panel's lock comes before the claim's, as in `erase`.
    claim.release(tx)
    decision = replace(decision, number=number, at=_now(tx))
    _save(tx, panel, decision, number, panels.OWED if owed else 0)
    return decision


def rule(
    tx: Tx, panel: str, id: str, position: str, by: str | None, note: str, if_version: str | None, announces: bool
) -> tuple[Decision, bool]:
    """The decision as it now stands, and whether a callback is owed. `announces` says that there is an `on_resolve`."""
    clock = panels.tick(tx, panel)
    before = read(stored := find(tx, panel, id))
    if (allowed := spelled(position, before.positions)) is None:
        raise ConfigError(f"{position!r:.80} is no position of item {id!r}: use one of {list(before.positions)}")
    is_stale = if_version not in (None, before.version)
    # A repeat is the last ruling, or the one that followed the version which its sender saw.
    earlier = before.ruling_on(str(if_version)) if is_stale else next(reversed(before.rulings), None)
    if earlier and astuple(earlier)[:3] == (allowed, by, note):
        return before, bool(stored.owed)
    if is_stale:
        raise ConflictError(f"item {id!r} has changed since it was read, and was left as it is: {before.why}")
    after = replace(before, rulings=(*before.rulings, Ruling(allowed, by, note, _now(tx))))
    still_owed = stored.owed if before.position is not None else 0  # A ruling makes `on_escalate` needless.
    owed = panels.OWED if announces and after.position != before.position else still_owed
    _count(tx, panel, before, -1)
    _save(tx, panel, after, clock, owed)
    return after, bool(owed)


def is_outdated(decision: Decision, item: Item) -> bool:
    """Whether it was learnt among other positions, and so must be voted on afresh. Never after a `resolve`."""
    return bool(decision.learnt) and len(decision.rulings) == 1 and set(decision.positions) != set(item.positions)


def drop_outdated(tx: Tx, panel: str, item: Item) -> None:
    """Make room for the item to be learnt again, in the same transaction."""
    panels.tick(tx, panel)
    if (stored := panels.find(tx, panel, item.id)) and stored.number and is_outdated(old := read(stored), item):
        _count(tx, panel, old, -1)
        panels.new_epoch(tx, panel)
        panels.delete(tx, panel, item.id)


def relearn(tx: Tx, panel: str, id: str, position: str, kind: Literal["history", "fair_sample"]) -> None:
    """Take in a learnt item again, with a corrected ruling or as a fair sample. A `resolve` since then stands."""

    def change(old: Decision) -> Decision:
        first, *later = old.rulings
        corrected = replace(first, position=position) if position in old.positions else first
        return replace(old, rulings=(corrected, *later), learnt=kind)

    _amend(tx, panel, id, change)


def add_votes(tx: Tx, panel: str, id: str, reviews: Sequence[Review]) -> None:
    """Add reviews that were made after the ruling, in the place of any gaps that they fill."""
    added = {(it.reviewer, it.version): replace(it, later=True) for it in reviews}
    cast = {it.reviewer for it in reviews}

    def change(old: Decision) -> Decision:
        kept = (it for it in old.votes if it.abstained != "not_asked" or it.reviewer not in cast)
        return replace(old, votes=(*(it for it in kept if (it.reviewer, it.version) not in added), *added.values()))

    _amend(tx, panel, id, change)


def set_vetoed(tx: Tx, panel: str, id: str, vetoed: bool) -> None:
    _amend(tx, panel, id, lambda old: replace(old, vetoed=vetoed))


def _amend(tx: Tx, panel: str, id: str, change: Callable[[Decision], Decision]) -> None:
    clock = panels.tick(tx, panel)
    before = read(stored := find(tx, panel, id))
    if (after := change(before)) != before:
        if after.rulings != before.rulings:  # The index would keep the old ruling's words.
            panel_terms.remove(tx, panel, id)
        _count(tx, panel, before, -1)
        _save(tx, panel, after, clock, stored.owed)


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


def _save(tx: Tx, panel: str, decision: Decision, clock: int, owed: int) -> None:
    unruled, ruled = ("automatic", "checked") if decision.verdict.automatic else ("waiting", "ruled")
    state = ruled if decision.rulings else unruled
    trail = encode(decision.trail())
    panels.save(tx, panel, decision.id, state, decision.number, clock, owed, summary(decision), trail)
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
