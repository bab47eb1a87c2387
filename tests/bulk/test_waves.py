"""Batches under a budget that cannot cover every row's worst case."""

from decimal import Decimal

import pytest
from support.bulk import collect

import lobes
from lobes.testing import Reply

ROWS = 250


def reply_with(api, length):
    def reply(request):
        tokens, cap = length(int(request.prompt)), request["max_tokens"]
        stop = "max_tokens" if tokens > cap else "end_turn"
        return Reply(request.prompt, usage={"output_tokens": min(tokens, cap)}, stop_reason=stop)

    api.reply(reply, times=None)


def rows(budget):
    return lobes.Atom().map(list(map(str, range(ROWS))), job="j", store=":memory:", batch=True, budget=budget)


@pytest.mark.parametrize(
    ("length", "waves"),
    [(lambda row: 300, 2), (lambda row: 3000 if row % 100 == 7 else 280, 3), (lambda row: 50 + 2 * row, 2)],
    ids=["even", "a few long", "sorted"],
)
async def test_a_job_well_within_its_budget_takes_three_waves_at_most(api, length, waves):
    reply_with(api, length)
    found = await collect(rows(1))
    assert [row.result.output for row in found] == list(map(str, range(ROWS)))
    assert len(api.batches) == waves
    assert sum(row.result.cost for row in found).total == api.bill < Decimal("0.5")


async def test_the_budget_holds_when_the_replies_turn_out_longer_than_those_measured(api):
    reply_with(api, lambda row: 100 if len(api.batches) == 1 else 10**6)
    with pytest.raises(lobes.LimitError):
        await collect(rows(1))
    assert Decimal("0.5") < api.bill <= 1


async def test_a_budget_that_cannot_cover_the_job_buys_whole_answers(api, monkeypatch):
    monkeypatch.setattr("lobes.bulk.submissions.FIRST_POLL_SECONDS", 0.01)
    reply_with(api, lambda row: 2000)
    with pytest.raises(lobes.LimitError):
        await collect(rows(1))
    assert api.bill <= 1 and min(request["max_tokens"] for request in api.requests) >= 2000
