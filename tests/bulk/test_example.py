import runpy
from pathlib import Path

import pytest

import lobes

EXAMPLE = Path(__file__).parents[2] / "examples/triage.py"


@pytest.mark.parametrize(("haikus_team", "picked"), [("billing", "haiku"), ("other", "sonnet")])
def test_the_example_picks_a_model_and_runs_the_job_with_it(api, command, capsys, haikus_team, picked):
    api.reply(lambda it: {"team": haikus_team if "haiku" in it["model"] else "billing", "urgent": False}, times=None)
    Path("gold.csv").write_text("text,team\n" + "".join(f"charge {number},billing\n" for number in range(60)))
    Path("tickets.csv").write_text("text\nI was charged twice.\n")
    for _ in range(2):
        runpy.run_path(str(EXAMPLE))["main"]("gold.csv", "tickets.csv", "out.xlsx")
    assert f"claude/{picked} triaged" in capsys.readouterr().out and picked in api.requests[-1]["model"]
    assert (lobes.read_table("out.xlsx")[0]["team"], api.count) == ("billing", 121)
