"""Tokens: whom they name, how they end, and that each route treats each kind as it should."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from support.serving import session_path, until

import lobes.server
from lobes import ConfigError

CUSTOMERS = {
    *("get_me", "send_message", "give_results", "resume_turn", "cancel_turn", "follow_turn"),
    *("get_session", "list_sessions", "get_file", "chat", "resume_chat", "cancel_chat", "get_chat"),
}
"""A route that is opened to customers has to be named here too."""
BACKENDS = {"make_token", "revoke_tokens"}
READING_POSTS = {"render_markdown"}


def test_every_route_against_every_kind_of_token(api):
    stranger = api.holding(name="stranger")
    stranger.token = lobes.server.token_sync(store=":memory:", name="dana")
    revoked = api.holding(name="revoked")
    api.post("/v1/revocations", token=revoked.token)
    callers = {
        "backend": api,
        "person": api.holding(name="dana"),
        "reader": api.holding(name="rita", read_only=True),
        "customer": api.holding(agent="blair", scope="c1"),
        "another agent's customer": api.holding(agent="mé/mo", scope="c1"),
        "another scope's customer": api.holding(agent="blair", scope="c2"),
        "stranger": stranger,
        "revoked": revoked,
    }
    paths = api.get("/openapi.json").json()["paths"]
    routes = [(method.upper(), path, it) for path, its in paths.items() for method, it in its.items()]
    assert {it["operationId"] for *_, it in routes} >= CUSTOMERS | BACKENDS
    for method, path, route in routes:
        if path == "/health":
            continue
        name, url = route["operationId"], re.sub("{.*?}", "none", path.replace("{name}", "blair"))
        scoped = any(it["name"] == "scope" for it in route.get("parameters", ()))
        allowed = {
            "backend": True,
            "person": name not in BACKENDS,
            "reader": name not in BACKENDS and (method == "GET" or name in READING_POSTS),
            "customer": name in CUSTOMERS,
            "another agent's customer": name == "get_me",
            "another scope's customer": name == "get_me",
        }
        for kind, caller in callers.items():
            status = caller.request(method, url, params={"scope": "c1"} if scoped else None).status_code
            refusal = 401 if kind not in allowed else None if allowed[kind] else 403
            assert (status if status in (401, 403) else None) == refusal and status < 500, (kind, method, path, status)


def test_a_token_says_who_it_is(api):
    made = api.holding(name="x")
    made.token = lobes.server.token_sync(store=api.folder / "store.db", name="Zoë", read_only=True)
    nobody = {"agent": None, "scope": None}
    assert made.get("/v1/me").json() == {"kind": "person", "name": "Zoë", "read_only": True, **nobody}
    assert api.get("/v1/me").json() == {"kind": "backend", "name": None, "read_only": False, **nobody}
    assert api.holding(agent="blair", scope="c9").get("/v1/me").json()["scope"] == "c9"


def test_an_expired_changed_or_unsigned_token_is_refused(api, monkeypatch):
    caller = api.holding(agent="blair", scope="c1")
    claims, signature = jwt.decode(caller.token, options={"verify_signature": False}), caller.token.rpartition(".")[2]
    changed = jwt.encode(claims | {"scope": "c2"}, "k" * 32).rpartition(".")[0] + "." + signature
    for caller.token in (changed, jwt.encode(claims, None, "none"), "é", "a.b.c"):
        assert caller.get("/v1/me").status_code == 401
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda now=time.time(): now - 100)  # noqa: B008
        caller.token = lobes.server.token_sync(store=api.folder / "store.db", name="late", expires=90)
    assert caller.get("/v1/me").json()["error"] == {"type": "unauthorized", "message": "the token has expired"}


async def test_revoking_ends_the_tokens_that_it_names_and_no_later_one(store):
    from lobes.server.tokens import identify
    from lobes.store import Store

    store, holders = Store(store), [{"name": "a"}, {"name": "a"}, {"name": "b"}, {"agent": "a", "scope": "b"}]
    tokens = [await lobes.server.token(store=store, **it) for it in holders]

    async def valid():
        found = []
        for at, token in enumerate(tokens):
            try:
                await identify(store, token)
                found.append(at)
            except ConfigError as error:
                assert "revoked" in str(error)
        return found

    await lobes.server.revoke(tokens[0], store=store)
    assert await valid() == [1, 2, 3]
    await lobes.server.revoke(store=store, name="a")
    tokens.append(await lobes.server.token(store=store, name="a"))
    await lobes.server.revoke(store=store, agent="a", scope="b")
    assert await valid() == [2, 4]
    await lobes.server.revoke(store=store, name="a")
    assert await valid() == [2]
    await lobes.server.revoke(store=store, everyone=True)
    assert await valid() == []


@pytest.mark.parametrize(
    "wrong",
    [
        {},
        {"agent": "blair"},
        {"name": "dana", "scope": "c1"},
        {"name": ""},
        {"name": "dana", "budget": 1},
        {"name": "dana", "expires": 0},
        {"agent": "blair", "scope": "c1", "read_only": True},
        {"agent": "blair", "scope": "c1", "budget": -1},
    ],
)
def test_a_token_that_would_mean_something_else_is_not_made(wrong):
    with pytest.raises(ConfigError):
        lobes.server.token_sync(store=":memory:", **wrong)


def test_the_command_makes_and_revokes_tokens(api):
    from click.testing import CliRunner

    from lobes.cli.main import main

    def token(*words):
        return CliRunner().invoke(main, ["token", "--store", str(api.folder / "store.db"), *words])

    caller = api.holding(name="x")
    caller.token = token("--name", "cli").stdout.strip()
    assert caller.get("/v1/me").json()["name"] == "cli"
    assert token("cli").exit_code == token("--revoke").exit_code == 2
    assert token("--revoke", caller.token).exit_code == 0
    assert caller.get("/v1/me").status_code == 401


def _waiting(api, model, id):
    model.call("refund", order_id="7", cents=100)
    model.reply("Settled.")
    (waits,) = api.post(session_path(id) + "/messages", prompt="Refund it").json()["pending"]
    return waits["id"], api.get(session_path(id)).json()["cursor"]


def test_of_two_people_who_deny_at_once_one_is_told_that_the_other_did(api, model):
    id, cursor = _waiting(api, model, "two")
    people = {name: api.holding(name=name) for name in ("dana", "omar")}

    def deny(person):
        return person.post(session_path("two") + "/approvals", deny={id: None}, by="the boss", if_cursor=cursor)

    with ThreadPoolExecutor() as pool:
        told = dict(zip(people, pool.map(deny, people.values()), strict=True))
    until(lambda: api.get(session_path("two")).json()["status"] == "done")
    first = api.get(session_path("two")).json()["history"][0]["steps"][0]["decision"]["by"]
    assert told.pop(first).status_code == 200
    assert [it.json()["error"] for it in told.values()] == [
        {"type": "conflict", "message": f"the call was already denied by {first}"}
    ]


def test_a_stale_page_decides_nothing_and_a_retry_is_not_stale(api, model):
    id, cursor = _waiting(api, model, "stale")
    path, key = session_path("stale") + "/approvals", {"Idempotency-Key": "k"}
    assert api.post(path, approve=[id], if_cursor="1-1").status_code == 409
    assert api.get(session_path("stale")).json()["status"] == "waiting"
    assert [api.post(path, key, approve=[id], if_cursor=cursor).json()["output"] for _ in "12"] == ["Settled."] * 2
    assert api.post(path, approve=[id], if_cursor=cursor).status_code == 409
