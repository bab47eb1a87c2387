import json

import pytest
from click.testing import CliRunner
from support.postgres import PASSWORD

from lobes import Price
from lobes.cli.main import main
from lobes.core.models.pricing import Terms, charges_for
from lobes.store import open_store, spend


def lobes(*args):
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
async def source(tmp_path):
    usage = {"input_tokens": 10**6, "output_tokens": 0, "cache_creation_input_tokens": 2 * 10**6}

    def work(tx):
        spend.record(tx, spend.Account(job="[red]jan"), charges_for("big", usage, Terms(Price(2, 10, 1, 3))))
        spend.record(tx, spend.Account(agent="blair"), charges_for("mystery", usage))

    await open_store(tmp_path / "source.db").write(work)
    return tmp_path / "source.db"


def test_an_unknown_cost_is_never_shown_as_zero(source):
    lines = lobes("costs", "--store", source, "--by", "job", "--by", "model").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "job model requests tokens in tokens out cost cache saved batch saved",
        "- mystery 1 3,000,000 0 cost unknown unknown unknown",
        "[red]jan big 1 3,000,000 0 $8.00 -$2.00 $0.00",
        "total 2 6,000,000 0 at least $8.00 -$2.00 known unknown",
    ]


def test_nothing_spent_is_told_apart_from_a_mistyped_store(tmp_path):
    fresh, mistyped = lobes("costs"), lobes("costs", "--store", tmp_path / "typo.db")
    assert (fresh.exit_code, fresh.stdout) == (0, "") and "No spend" in fresh.stderr
    assert mistyped.exit_code == 2 and "there is no store" in mistyped.stderr
    assert not list(tmp_path.iterdir())


def test_a_copy_has_the_same_costs_and_is_made_once(source, store):
    copied = lobes("store", "copy", source, store, "--json")
    assert json.loads(copied.stdout)["spend"] == 2 and PASSWORD not in copied.output
    before, after = (json.loads(lobes("costs", "--json", "--store", spec).stdout) for spec in (source, store))
    assert before == after and after["total"]["cost"]["known"] == "8"
    again = lobes("store", "copy", source, store)
    assert again.exit_code == 2 and "already holds data" in again.stderr
