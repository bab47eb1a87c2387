import asyncio
import decimal
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from support.stores import Gate

import lobes
from lobes.core.cost import Posting, totals
from lobes.core.models.pricing import Terms, charges_for
from lobes.store import open_store, scope_totals, spend
from lobes.store.spend import Account

PRICE = lobes.Price(2, 10, "0.2", "2.5", 4)
REPORTED = {"input_tokens": 1000, "output_tokens": 100, "cache_read_input_tokens": 10_000}
(LIVE,) = charges_for("big", REPORTED, Terms(PRICE))  # $0.005, and $0.018 saved
(BATCHED,) = charges_for("small", REPORTED, Terms(PRICE, batch=True))
(UNPRICED,) = charges_for("mystery", REPORTED)
TURN = Account(agent="blair", scope="acme", session="s1", turn=1)


async def record(store, account, *charges, day=None):
    def work(tx):
        if day:
            tx.now = int(datetime(2027, 1, day, 23, 59, tzinfo=UTC).timestamp() * 1000)
        spend.record(tx, account, charges)

    await open_store(store).write(work)


async def test_a_charge_comes_back_exactly(store):
    usage = {**REPORTED, "cache_creation_input_tokens": 7, "server_tool_use": {"web_search_requests": 2}}
    (odd,) = charges_for("odd", usage, Terms(lobes.Price(1 / 3, "1e-20", 1, 5, 7), regional=True, batch=True))
    broken = UNPRICED._replace(at_most=Decimal("1.5"))
    await record(store, TURN, odd, broken)
    await record(store, TURN._replace(turn=2), LIVE)
    db = open_store(store)
    assert await db.read(lambda tx: spend.charges(tx, TURN)) == [broken, odd]
    assert await db.read(lambda tx: spend.session_charges(tx, "blair", "acme", "s1")) == {1: [broken, odd], 2: [LIVE]}


async def test_concurrent_charges_add_up_in_a_few_rows(store):
    db, job = open_store(store), Account(job="jan")
    with decimal.localcontext(prec=2):
        await asyncio.gather(*(record(db, job, LIVE, BATCHED) for _ in range(333)))
        assert await db.read(lambda tx: spend.spent(tx, job)) == Decimal("2.4975")
    charges = await db.read(lambda tx: spend.charges(tx, job))
    assert totals(charges) == totals([LIVE, BATCHED] * 333)
    assert len(charges) <= 2 * db.pool.driver.writers


async def test_forgetting_keeps_the_amounts_and_spares_the_neighbours(store):
    db = open_store(store)
    kept = [TURN._replace(agent="other"), TURN._replace(scope=""), Account(job="feb")]
    gone = [TURN, TURN._replace(session="s2"), Account(job="jan")]
    for account in kept + gone:
        await record(db, account, LIVE)

    def remembered(tx):
        return [account for account in kept + gone if spend.charges(tx, account)]

    await db.write(lambda tx: spend.forget_session(tx, "blair", "acme", "s1"))
    assert await db.read(remembered) == kept + gone[1:]
    await db.write(lambda tx: (spend.forget_scope(tx, "blair", "acme"), spend.forget_job(tx, "jan")))
    assert await db.read(remembered) == kept
    assert (await lobes.costs(db)).total.cost.total == Decimal("0.03")


@pytest.fixture
async def spent(store):
    await record(store, TURN, LIVE, LIVE, day=1)
    await record(store, Account(panel="deals"), LIVE, day=2)
    await record(store, Account(job="jan"), BATCHED, day=2)
    await record(store, Account(job="jan"), UNPRICED, day=3)
    return store


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("day", {"2027-01-01": "0.01", "2027-01-02": "0.0075", "2027-01-03": None}),
        ("model", {"big": "0.015", "mystery": None, "small": "0.0025"}),
        ("agent", {None: None, "blair": "0.01"}),
        ("scope", {None: None, "acme": "0.01"}),
        ("panel", {None: None, "deals": "0.005"}),
        ("job", {None: "0.015", "jan": None}),
    ],
)
async def test_costs_by_each_name(spent, by, expected):
    report = (await lobes.costs(spent, by=by)).to_json()
    assert [(row[by], row["cost"]["total"]) for row in report["rows"]] == list(expected.items())
    total = report["total"]
    assert (total["cost"]["total"], total["cost"]["known"], total["usage"]["requests"]) == (None, "0.0175", 5)
    assert (total["cache_saved"], total["batch_saved"]) == ("0.063", "0.0025")


def test_costs_by_two_names_between_two_days(spent):
    report = lobes.costs_sync(store=spent, by=["job", "model"], since="2027-01-02", until=date(2027, 1, 2))
    assert [row.key for row in report.rows] == [{"job": None, "model": "big"}, {"job": "jan", "model": "small"}]
    assert report.total.cost.total == Decimal("0.0075")


async def test_costs_of_many_turns(store):
    await open_store(store).write(lambda tx: [spend.record(tx, TURN._replace(turn=n), [LIVE]) for n in range(450)])
    assert [row.cost.total for row in (await lobes.costs(store, by="agent")).rows] == [Decimal("2.25")]


async def test_totals_stay_exact_while_rows_are_reversed_renamed_and_folded(store, monkeypatch):
    monkeypatch.setattr(spend, "POSTS_PER_CATCH_UP", 5)
    monkeypatch.setattr("lobes.store.totals.FEWEST_TO_FOLD", 3)
    db, draw = open_store(store), random.Random(0)

    async def request(account, nested):
        await db.write(lambda tx: spend.post(tx, account, [Posting(UNPRICED, "2027-01-01", 1, nested)]))
        settled = [Posting(UNPRICED, "2027-01-01", -1, nested), Posting(LIVE, "2027-01-01", 1, nested)]
        await db.write(lambda tx: spend.post(tx, account, settled))

    accounts = [draw.choice([Account(job="jan"), TURN._replace(turn=draw.randrange(20))]) for _ in range(150)]
    await asyncio.gather(*(request(account, number % 3 == 0) for number, account in enumerate(accounts)))
    await db.write(lambda tx: spend.forget_job(tx, "jan"))
    assert await db.read(lambda tx: tx.value("SELECT count(*) FROM spend_totals"))
    by_job, by_scope = [await lobes.costs(db, by=name) for name in ("job", "scope")]
    assert by_job.total == by_scope.total and by_job.total.cost.total == Decimal("0.5")
    assert [row.key for row in by_job.rows] == [{"job": None}]


async def test_a_scopes_sum_stays_exact_in_a_few_rows_until_the_scope_is_forgotten(store, monkeypatch):
    monkeypatch.setattr(scope_totals, "FEWEST_TO_FOLD", 3)
    db, scope = open_store(store), ("blair", "acme")

    async def request(account, nested):
        await db.write(lambda tx: spend.post(tx, account, [Posting(BATCHED, "2027-01-01", 1, nested)]))
        await db.write(lambda tx: scope_totals.catch_up(tx, *scope))
        settled = [Posting(BATCHED, "2027-01-01", -1, nested), Posting(LIVE, "2027-01-01", 1, nested)]
        await db.write(lambda tx: spend.post(tx, account, settled))

    async def spent(*without):
        return (await db.read(lambda tx: spend.of_scope(tx, *scope, without))).cost.total

    await record(db, TURN._replace(scope="other"), LIVE)
    await asyncio.gather(*(request(TURN._replace(turn=number % 20), number % 3 == 0) for number in range(60)))
    assert (await spent(), await spent(("s1", 0), ("s1", 1), ("s2", 1))) == (Decimal("0.3"), Decimal("0.27"))
    await db.write(lambda tx: (spend.forget_session(tx, *scope, "s1"), scope_totals.catch_up(tx, *scope)))
    assert await spent() == Decimal("0.3") and not await db.read(lambda tx: scope_totals.is_behind(tx, *scope))
    assert await db.read(lambda tx: tx.value("SELECT count(*) FROM scope_totals")) <= 4
    await db.write(lambda tx: spend.forget_scope(tx, *scope))
    assert await spent() == 0


async def test_reports_hold_up_no_other_read(spent, monkeypatch):
    gate = Gate()
    monkeypatch.setattr("lobes.store.report._rows", lambda *_: gate() or [])
    reports = asyncio.gather(*(lobes.costs(spent) for _ in range(10)))
    await gate.reached()
    assert await open_store(spent).read(lambda tx: spend.spent(tx, TURN)) == Decimal("0.01")
    gate.open()
    await reports


@pytest.mark.parametrize(
    "bad",
    [{"by": "figures"}, {"since": "1/2/2027"}, {"until": datetime(2027, 1, 1)}, {"since": date.max, "until": date.min}],
)
async def test_bad_arguments_are_refused(bad):
    with pytest.raises(lobes.ConfigError):
        await lobes.costs(":memory:", **bad)
