from datetime import UTC, date, datetime, timedelta

import pytest
from support.panels import Says
from support.stores import bytes_on_disk

from lobes import ConfigError, Panel, Unanimous, Vote
from lobes.store import panel_terms


async def filled(store):
    panel = Panel([Says("a", Vote("approve", reasoning="zebra")), Says("b")], store=store, strategy=Unanimous())
    await panel.process({"id": "refund-1", "who": {"name": "Globex Café"}, "cents": 4200})
    await panel.process({"id": "refund-2", "who": "Initech", "b": "reject"})
    await panel.process({"id": "refund-3", "who": "GLOBEX", "b": "reject"})
    return panel


async def ids(panel, **options):
    return "".join(it.id[-1] for it in await panel.decisions(**options))


async def test_decisions_come_newest_first_by_status_time_and_page(store):
    panel = await filled(store)
    await panel.resolve("refund-2", "reject")
    assert [await ids(panel, status=it) for it in (None, "resolved", "escalated")] == ["321", "21", "3"]
    (first,) = await panel.decisions(limit=1)
    assert await ids(panel, before=first.number) == "21"
    assert await ids(panel, since=date(2020, 1, 1)) == "321"
    assert await ids(panel, since=datetime.now(UTC) + timedelta(hours=1)) == ""
    for bad in ({"status": "open"}, {"since": "today"}, {"search": 7}, {"limit": 1001}):
        with pytest.raises(ConfigError):
            await panel.decisions(**bad)


async def test_search_finds_items_and_rulings_and_never_votes(store, monkeypatch):
    monkeypatch.setattr(panel_terms, "ITEMS_PER_STEP", 2)
    panel = await filled(store)
    found = {"globex": "31", "glob cafe": "1", "4200": "1", "refund-2": "2", "zebra": "", "approve": "", "%'\0": ""}
    assert {words: await ids(panel, search=words) for words in found} == found
    await panel.resolve("refund-3", "approve", by="dana", note="Renewals at stake")
    assert await ids(panel, search="Dana renewal") == "3"
    assert await ids(panel, search="globex", status="escalated") == ""


async def test_erase_clears_the_index(tmp_path):
    panel = await filled(tmp_path / "db")
    await panel.resolve("refund-2", "reject", note="whistleblower")
    assert await ids(panel, search="initech whistleblower") == "2"
    await panel.erase("refund-2")
    assert not any(word in bytes_on_disk(tmp_path / "db") for word in (b"initech", b"whistleblow"))
    await panel.erase(everything=True)
    assert b"globex" not in bytes_on_disk(tmp_path / "db")
