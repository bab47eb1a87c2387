"""The routes that the console reads."""

import pytest
from support.serving import session_path, until

from lobes.testing import Call


def say(api, session, scope, prompt):
    return api.request("POST", session_path(session) + "/messages", params={"scope": scope}, json={"prompt": prompt})


def found(api, words, **more):
    until(lambda: api.get("/v1/search", search="anything").json()["complete"])
    return [it["id"] for it in api.get("/v1/search", search=words, **more).json()["data"]]


def test_a_session_is_found_by_its_id_its_scope_and_any_of_its_messages(api, model):
    model.reply("Noted.", times=None)
    say(api, "find-1", "Müller-77", "The wardrobes of order 5042 are scratched")
    say(api, "find-2", "other", "A wardrobe, from order 50427")
    assert found(api, "WARDROBE") == found(api, "wardr") == ["find-2", "find-1"]
    assert found(api, "muller 77") == found(api, "5042") == found(api, "find-1") == ["find-1"]
    assert found(api, "zanzibar") == found(api, "%' OR \x00=") == found(api, "wardrobe", status="failed") == []

    say(api, "find-1", "Müller-77", "I have moved to Zanzibar")
    assert found(api, "zanzibar scratched") == ["find-1"]
    first = api.get("/v1/search", search="wardrobe", limit=1).json()
    assert ([it["id"] for it in first["data"]], found(api, "wardrobe", cursor=first["next"])) == (
        ["find-1"],
        ["find-2"],
    )


def test_the_counts_version_changes_only_with_the_inbox_and_rows_are_short(api, model):
    before = api.get("/v1/inbox/counts").json()
    assert api.get("/v1/inbox/counts").json() == before
    model.reply([Call("refund", order_id="x" * 2000, cents=cents) for cents in (1, 2)])
    say(api, "rows", "rows", "Refund both")
    after = api.get("/v1/inbox/counts").json()
    assert after["calls"] == before["calls"] + 2 and after["version"] != before["version"]
    rows = api.get("/v1/inbox/calls", limit=1)
    assert [it["preview"][-9:] for it in rows.json()["data"]] == [" cents: 1", " cents: 2"] and len(rows.text) < 1000
    api.post(session_path("rows") + "/cancel?scope=rows")


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("<img src=x>", ["<img src=x>"]),
        ("![a](https://e.test/a.png)", [["a", {"href": "https://e.test/a.png"}, "Image: a"]]),
        ("![a](data:image/png;base64,AA)", [["span", {}, "Image: a"]]),
        ("[a](/v1/me)", [["span", {}, "a"]]),
        ("[a](javascript:alert(1))", ["[a](javascript:alert(1))"]),
    ],
)
def test_markdown_holds_no_markup_and_nothing_to_fetch(api, text, nodes):
    assert api.post("/v1/markdown", text=text).json()["nodes"] == [["p", {}, *nodes]]


@pytest.mark.parametrize(
    "text", ["> " * 500 + "deep", "- " * 500 + "deep", "long " * 50_000], ids=["quote", "list", "long"]
)
def test_markdown_that_cannot_be_shown_whole_stays_plain(api, text):
    assert api.post("/v1/markdown", text=text).json() == {"nodes": None}


def test_an_approval_keeps_its_note_and_the_model_is_not_told(api, model):
    model.call("refund", order_id="7", cents=900)
    model.reply("Done")
    path = session_path("noted")
    (call,) = api.post(path + "/messages", prompt="Refund").json()["pending"]
    assert api.post(path + "/approvals", deny={call["id"]: None}, note="Lost").status_code >= 400
    assert api.post(path + "/approvals", approve=[call["id"]], note="Checked by phone").json()["output"] == "Done"
    assert api.get(path).json()["history"][0]["steps"][0]["decision"]["reason"] == "Checked by phone"
    assert "phone" not in str(model.requests[-1]["messages"])


@pytest.mark.parametrize(
    ("first", "late", "status"), [("/resume", "/cancel", "failed"), ("/cancel", "/resume", "cancelled")]
)
def test_cancel_and_resume_refuse_a_session_that_has_changed(api, model, first, late, status):
    model.fail(404, times=None)
    api.post((path := session_path("stale-" + status)) + "/messages", prompt="Hi")
    cursor = api.get(path).json()["cursor"]
    assert api.post(path + first, if_cursor=cursor).status_code != 409
    assert api.post(path + late, if_cursor=cursor).status_code == 409
    assert api.get(path).json()["status"] == status
