"""The routes of panels."""

from collections import Counter
from dataclasses import replace
from datetime import date
from itertools import accumulate
from typing import Any, Literal

from fastapi import APIRouter, Request

from .._util.jsonio import Json
from ..panel import Decision, Panel, Trust, Verdict
from ..panel.figures import Tally
from ..workers.roster import Roster
from . import panel_models as models
from .dispatch import Dispatcher
from .identity import Caller
from .models import Page
from .retries import Key, first_seen
from .routing import PAGE, Cursor, Limit, counted_page, number_in, page
from .search import Words

PANEL = "/panels/{name:quoted}"
TITLE_FIELDS, TITLE_CHARS = ("title", "subject", "name"), 200


def panel_routes(api: APIRouter, roster: Roster, dispatcher: Dispatcher) -> None:
    @api.get("/panels", response_model=Page[models.Panel])
    async def list_panels(limit: Limit = PAGE, cursor: Cursor = None) -> Json:
        return counted_page([_described(panel) for panel in roster.panels.values()], limit, cursor)

    @api.post(PANEL + "/items", response_model=models.Decision)
    async def process_item(name: str, item: models.Item) -> Json:
        """Have the reviewers vote. An item that was sent before gets its stored decision."""
        panel = roster.panel(name)
        given = {field: value for field, value in item if field in item.model_fields_set}
        return _shown(panel, await dispatcher.process(panel, given), await panel.trust())

    @api.get(PANEL + "/items", response_model=Page[models.ItemRow])
    async def list_items(
        name: str,
        status: Literal["resolved", "escalated"] | None = None,
        search: Words = "",
        since: date | None = None,
        limit: Limit = PAGE,
        cursor: Cursor = None,
    ) -> Json:
        """A row for each decided item, newest first."""
        before, words = number_in(cursor) or None, search.strip() or None
        found = await roster.panel(name).decisions(
            status=status, search=words, since=since, limit=limit + 1, before=before
        )
        return page(found, limit, _row, lambda it: it.number)

    @api.get(PANEL + "/items/{id:quoted}", response_model=models.Decision)
    async def get_item(name: str, id: str) -> Json:
        panel = roster.panel(name)
        return _shown(panel, await panel.get(id), await panel.trust())

    @api.post(PANEL + "/items/{id:quoted}/rulings", response_model=models.Decision)
    async def rule_on_item(
        request: Request, name: str, id: str, ruling: models.NewRuling, caller: Caller, idempotency_key: Key = None
    ) -> Json:
        """Record a person's ruling. Without `if_version`, it overturns whatever stood before."""
        panel, version = roster.panel(name), ruling.if_version
        if idempotency_key is not None:
            stood = await first_seen(roster.store, request, idempotency_key, (await panel.get(id)).version, ruling)
            version = stood if version is None else version
        decision = await panel.resolve(
            id, ruling.position, by=caller.by(ruling.by), note=ruling.note, if_version=version
        )
        return _shown(panel, decision, await panel.trust())

    @api.get(PANEL + "/queue", response_model=models.Queue)
    async def get_queue(name: str, limit: Limit = PAGE, cursor: Cursor = None) -> Json:
        """The items that wait for a person, oldest first."""
        return await queue_of(roster.panel(name), limit, cursor)

    @api.get(PANEL + "/queue/rows", response_model=Page[models.ItemRow])
    async def list_queue(name: str, limit: Limit = PAGE, cursor: Cursor = None) -> Json:
        """A row for each item that waits for a person, oldest first."""
        waiting = await roster.panel(name).queue(after=number_in(cursor), limit=limit + 1)
        return page(waiting, limit, _row, lambda it: it.number)

    @api.get(PANEL + "/undecided", response_model=Page[models.Undecided])
    async def list_undecided(name: str, limit: Limit = PAGE, cursor: Cursor = None) -> Json:
        """The items that are under review, or that a fault left without a decision. Send one again to go on with it."""
        found = await roster.panel(name).undecided(after=cursor, limit=limit + 1)
        return page(found, limit, lambda it: it.to_json(), lambda it: it.id)

    @api.get(PANEL + "/trust", response_model=list[models.Trust])
    async def get_trust(name: str) -> list[Json]:
        """How often each reviewer has agreed with people's rulings."""
        panel = roster.panel(name)
        records = await panel.trust()
        return [reviewer | records[reviewer["id"]].to_json() for reviewer in _reviewers(panel)]

    @api.get(PANEL + "/report", response_model=models.Report)
    async def get_report(name: str) -> Json:
        """By day and in total: the automatic share, and the error that audits measured."""
        report = await roster.panel(name).report()
        shown, sums = report.to_json(), accumulate(report.days.values(), lambda *both: Tally.total(both))
        for day, so_far in zip(shown["days"], sums, strict=True):
            day["error_to_date"] = so_far.error
        return shown


async def queue_of(panel: Panel, limit: int, cursor: str | None) -> Json:
    waiting, records = await panel.queue(after=number_in(cursor), limit=limit + 1), await panel.trust()
    listed = page(waiting, limit, lambda it: _shown(panel, it, records), lambda it: it.number)
    return listed | {"panel": panel.name, "waiting": (await panel.report()).total.waiting}


def _visible(decision: Decision) -> Decision:
    """An audit that is not yet ruled has no votes and no estimate, since an auditor who saw them would follow them."""
    if not decision.audit or decision.rulings:
        return decision
    return replace(decision, votes=(), verdict=Verdict(None, "drawn at random for an audit"))


def _shown(panel: Panel, decision: Decision, records: dict[str, Trust]) -> Json:
    shown, names = _visible(decision).to_json(), {seat.id: seat.name for seat in panel.reviewers}
    for vote in shown["votes"]:
        vote["name"] = names.get(vote["reviewer"], vote["reviewer"])
        vote["record"] = records[vote["reviewer"]].to_json() if vote["reviewer"] in records else None
    return shown | {"panel": panel.name, "audit": decision.audit, "title": _title(decision)}


def _row(decision: Decision) -> Json:
    plain = {name: getattr(decision, name) for name in ("id", "category", "position", "automatic", "audit", "learnt")}
    cast = (it for it in _visible(decision).votes if it.abstained != "not_asked" and not it.later)
    split = Counter(it.position for it in cast).most_common()
    by = decision.rulings[-1].by if decision.rulings else None
    return plain | {"title": _title(decision), "at": decision.at.isoformat(), "by": by, "split": split}


def _title(decision: Decision) -> str | None:
    texts = (decision.item.get(name) for name in TITLE_FIELDS)
    return next((it for it in texts if isinstance(it, str) and it.strip() and len(it) <= TITLE_CHARS), None)


def _reviewers(panel: Panel) -> list[dict[str, Any]]:
    return [{"id": seat.id, "name": seat.name, "avatar": seat.avatar} for seat in panel.reviewers]


def _described(panel: Panel) -> Json:
    return {
        "name": panel.name,
        "positions": panel.positions,
        "strategy": type(panel.strategy).__name__,
        "max_error": getattr(panel.strategy, "max_error", None),
        "reviewers": _reviewers(panel),
    }
