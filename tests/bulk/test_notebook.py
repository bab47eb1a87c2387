"""Data frames, and loops that an exception has ended."""

import datetime
import sys
import types
from typing import Literal

import pandas
import polars
import pytest
from pydantic import BaseModel
from support.bulk import collect, echo

import lobes

atom = lobes.Atom()
PROMPTS = [f"row {number}" for number in range(60)]


class Triage(BaseModel):
    team: Literal["billing", "shipping"]
    order: int
    due: datetime.date
    tags: list[str]


@pytest.mark.parametrize("library", [pandas, polars])
def test_a_frame_comes_back_with_the_answers_as_columns(api, library):
    answer = {"team": "billing", "order": 2**60 + 1, "due": "2027-01-31", "tags": ["x"]}
    api.reply(answer, times=None)
    api.fail(400, "Nope", when="bad")
    frame = library.DataFrame({"Id": [7, None, None, 9], "Body": ["a", None, "bad", "b"], "team": list("wxyz")})
    if library is pandas:
        frame.index = [5, 5, 3, 1]
    mapped = atom.map_table_sync(frame, "{id} {Body}", output=Triage)
    assert sorted(request.prompt for request in api.requests) == [" bad", "7 a", "9 b"]
    assert list(mapped.columns) == ["Id", "Body", "team", "answer_team", "order", "due", "tags", "error", "cost"]
    first, empty, bad, last = mapped.to_dict("records") if library is pandas else mapped.to_dicts()
    assert [last[name] for name in ("team", "order", "due", "tags")] == [
        "z",
        2**60 + 1,
        datetime.date(2027, 1, 31),
        ["x"],
    ]
    assert "is empty" in empty["error"] and "Nope" in bad["error"] and first["answer_team"] == "billing"
    assert mapped["cost"].sum() == pytest.approx(float(api.bill))
    assert len(frame.columns) == 3 and (library is polars or list(mapped.index) == [5, 5, 3, 1])
    assert atom.map_table_sync(frame.head(0), "{Body}").shape == (0, 6)


@pytest.mark.parametrize("library", [pandas, polars])
async def test_a_frame_is_not_taken_for_prompts(api, library):
    frame = library.DataFrame({"body": ["a"]})
    for call in (atom.map_sync, atom.estimate_sync, lambda it: lobes.evaluate_sync("claude/haiku", it, expected=["A"])):
        with pytest.raises(lobes.ConfigError, match="rame"):
            list(call(frame))
    with pytest.raises(lobes.ConfigError, match="map_table"):
        await collect(atom.map(frame))
    echo(api)
    assert [row.result.output for row in atom.map_sync(frame["body"])] == ["A"]


def test_a_notebook_gets_a_progress_bar(api, monkeypatch):
    ipython = pytest.importorskip("IPython")
    echo(api)
    shown = []
    handle = types.SimpleNamespace(update=lambda data, raw: shown.append(data))
    monkeypatch.setattr(ipython, "get_ipython", lambda: types.SimpleNamespace(kernel=True))
    monkeypatch.setattr(ipython.display, "display", lambda data, **_: handle)
    atom.map_table_sync(polars.DataFrame({"text": ["a", "b"]}), "{text}")
    assert shown[-1]["text/html"].startswith('<progress value="2" max="2"></progress> 2 of 2 rows · $0.0')


@pytest.mark.parametrize("first", ["sync", "async"])
@pytest.mark.parametrize("second", ["sync", "async"])
async def test_a_loop_that_an_uncaught_exception_ended_gives_up_its_job(api, tmp_path, monkeypatch, first, second):
    echo(api)
    job = {"job": "j", "store": str(tmp_path / "s.db"), "concurrency": 2}
    kept = atom.map_sync(PROMPTS, **job) if first == "sync" else atom.map(PROMPTS, **job)
    next(kept) if first == "sync" else await anext(kept)
    monkeypatch.setattr(sys, "last_value", ValueError("as an interactive interpreter records it"), raising=False)
    rows = list(atom.map_sync(PROMPTS, **job)) if second == "sync" else await collect(atom.map(PROMPTS, **job))
    assert [row.result.output for row in rows] == [prompt.upper() for prompt in PROMPTS]
    with pytest.raises(lobes.SessionBusyError, match="run again"):
        list(kept) if first == "sync" else await collect(kept)
