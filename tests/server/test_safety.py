import asyncio
import http.client
import os
import pty
import re
import subprocess
import sys

import pytest
import requests
import schemathesis
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings, strategies
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance
from support.serving import TOKEN, serving, session_path, shop

from lobes.cli.main import main
from lobes.server.guard import MAX_BODY_BYTES, Guard
from lobes.testing import plausible

MESSAGES = session_path("refused") + "/messages"


def raw(api, method, target, headers=None, body=None, **options):
    """With the target as written, which `requests` would tidy."""
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"), timeout=20)
    connection.request(method, target, body, headers or {}, **options)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_every_route_but_the_health_check_needs_the_token(api):
    paths = requests.get(api.url + "/openapi.json").json()["paths"]
    routes = [(method, re.sub(r"\{\w+\}", "blair", path), it) for path in paths for method, it in paths[path].items()]
    assert len(routes) > 15
    for method, path, operation in routes:
        for wrong in (None, "Bearer", "Bearer wrong", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"):
            response = requests.request(method, f"{api.url}{path}?token={TOKEN}", headers={"Authorization": wrong})
            if path == "/health":
                assert response.json() == {"status": "ok"}
            else:
                assert (response.status_code, response.json()["error"]["type"]) == (401, "unauthorized"), path
                assert operation["security"]


@pytest.mark.parametrize(
    "target", ["/%761/agents", "//v1/agents", "/x/../v1/agents", "/V1/agents", "/../app.py", "/%2e%2e/app.py", "/%00"]
)
def test_no_other_spelling_reaches_data_or_source(api, target):
    assert raw(api, "GET", target)[0] == 404


def test_other_sites_and_other_names_are_refused(api):
    for headers in ({"Origin": "http://other.test"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert api.request("GET", "/v1/agents", headers).status_code == 403
        assert api.request("OPTIONS", "/v1/agents", headers).status_code == 403
    for path in ("/", "/v1/agents", "/openapi.json"):
        assert api.request("GET", path, {"Host": "localhost.other.test"}).status_code == 403
    for headers in ({"Origin": api.url}, {"Host": "Lobes.test", "Origin": "https://lobes.test"}, {"Host": "[::1]:9"}):
        assert api.request("GET", "/v1/agents", headers).status_code == 200


def test_every_response_forbids_inline_script_and_framing(api):
    for path in ("/", "/v1/agents", "/missing"):
        headers = requests.get(api.url + path).headers
        policy = headers["content-security-policy"]
        assert "script-src 'self';" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert headers["x-content-type-options"] == "nosniff" and "access-control-allow-origin" not in headers


def test_a_large_body_is_refused_unread(api):
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    status, body = raw(api, "POST", MESSAGES, headers | {"Content-Length": str(MAX_BODY_BYTES + 1)})
    assert status == 413 and "too_large" in body
    assert raw(api, "POST", MESSAGES, headers, iter([b" " * MAX_BODY_BYTES, b"{}"]))[0] == 413


async def test_open_requests_and_slow_bodies_are_bounded(monkeypatch):
    monkeypatch.setattr("lobes.server.guard.MAX_REQUESTS", 2)
    monkeypatch.setattr("lobes.server.guard.BODY_SECONDS", 0.05)
    guard, statuses = Guard(None, None, TOKEN, ()), []
    headers = [(b"host", b"localhost"), (b"authorization", f"Bearer {TOKEN}".encode())]

    async def send(message):
        statuses.extend([message["status"]] if "status" in message else [])

    def silent_client():
        scope = {"type": "http", "raw_path": b"/v1/agents", "query_string": b"", "headers": headers}
        return guard(scope, asyncio.Event().wait, send)

    await asyncio.gather(*(silent_client() for _ in range(3)))
    await silent_client()
    assert statuses == [429, 408, 408, 408]


@pytest.mark.parametrize("field", ["attach", "briefs", "tools", "base_url", "model", "store", "scope"])
def test_a_request_can_name_nothing_but_its_prompt(api, field):
    refused = api.post(MESSAGES, prompt="Hello", **{field: "notes.txt"})
    assert refused.status_code == 400 and field in refused.json()["error"]["message"]
    assert api.get(session_path("refused")).status_code == 404


@pytest.mark.parametrize(
    ("target", "kind", "body", "status", "cause"),
    [
        (MESSAGES, "application/json", b'{"prompt": " "}', 400, "empty"),
        (MESSAGES, "application/json", b'{"prompt": ', 400, "JSON"),
        (MESSAGES, "application/json", b'{"prompt": "\xff"}', 400, "body"),
        (MESSAGES, "application/x-www-form-urlencoded", b'{"prompt": "Hello"}', 415, "application/json"),
        (MESSAGES + "?scope=%FF", "application/json", b'{"prompt": "Hello"}', 400, "UTF-8"),
        (session_path("\0") + "/messages", "application/json", b'{"prompt": "Hello"}', 400, "U+0000"),
        (session_path("s", "nobody") + "/messages", "application/json", b'{"prompt": "Hello"}', 404, "nobody"),
        ("/v1/agents/blair/sessions/a/b/messages", "application/json", b"{}", 404, "%2F"),
        ("/v1/agents", "application/json", b"{}", 405, "Method"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(api, target, kind, body, status, cause):
    got, text = raw(api, "POST", target, {"Authorization": f"Bearer {TOKEN}", "Content-Type": kind}, body)
    assert got == status and cause in text and text.startswith('{"error":{"type":')


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(claude, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    claude.reply(plausible, times=None)
    with serving(shop(tmp_path / "shop")) as server:
        server.post(session_path("known") + "/messages", prompt="Hello")
        server.post("/v1/panels/deals/items", id="known")
        for found in schemathesis.openapi.from_url(server.url + "/openapi.json").get_all_operations():
            for mode in schemathesis.GenerationMode:
                fuzz(server, found.ok(), mode)
        assert "Traceback" not in server.stderr and claude.count > 5


def fuzz(server, operation, mode):

    if mode.is_negative and not (operation.body or operation.query):
        return

    @settings(max_examples=60, suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy(generation_mode=mode), strategies.booleans())
    def check(case, known):
        if case.path_parameters:  # Made-up names would all end at a 404.
            case.path_parameters["name"] = "deals" if "/panels/" in case.path else "blair"
            if known and "id" in case.path_parameters:
                case.path_parameters["id"] = "known"
        checks = [not_a_server_error, response_schema_conformance]
        case.call_and_validate(headers={"Authorization": f"Bearer {server.token}"}, checks=checks)

    check()


@pytest.mark.slow
def test_a_token_is_made_once_kept_private_and_not_printed_to_a_log(claude, tmp_path):
    folder, env = shop(tmp_path / "shop"), {"LOBES_TOKEN": "", "LOBES_HOME": str(tmp_path / "home")}
    (folder / "README.md").write_text("Notes.")
    with serving(folder, env=env) as server:
        server.token = (file := tmp_path / "home/token").read_text().strip()
        assert file.stat().st_mode & 0o777 == 0o600 and len(server.token) > 40
        assert server.get("/v1/agents").status_code == 200
        assert server.token not in server.stderr and "README.md is not served" in server.stderr

    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "lobes", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, stderr=terminal) as process:
        url = process.stdout.readline().decode().strip()
        process.terminate()
    assert f"{url}/#token={server.token}" in os.read(screen, 4096).decode()
    os.close(screen), os.close(terminal)


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--host", "0.0.0.0"], {}, "--expose"),
        (["--host", "0.0.0.0", "--allow-host", "lobes.test"], {}, "--expose"),
        (["--expose"], {}, "--allow-host"),
        (["--allow-host", "*"], {}, "one name"),
        (["--host", "lobes.test"], {}, "IP address"),
        ([], {"LOBES_TOKEN": "short"}, "16 or more"),
        ([], {"LOBES_TOKEN": "sk-ant-api03-made-up-for-this-test"}, "a secret of its own"),
        ([], {"ANTHROPIC_API_KEY": "sk-ant-oat01-made-up"}, "use an API key"),
    ],
)
def test_unsafe_settings_are_refused_at_the_start(tmp_path, flags, env, cause):
    (tmp_path / "plain.md").write_text("---\n---\nHello.")
    command = ["serve", str(tmp_path), "--port", "0", *flags]
    result = CliRunner().invoke(main, command, env={"ANTHROPIC_API_KEY": "made-up"} | env)
    assert result.exit_code == 2 and cause in result.stderr and "sk-ant" not in result.stderr


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"notes.md": "Notes.", "pyproject.toml": "[project]"}, "holds no agent"),
        ({"a.md": "---\nname: b\n---\n", "b.md": "\ufeff---\r\n---\r\n"}, "two agents are named 'b'"),
        ({"a.toml": "[[reviewers]]\nname = 'x'"}, "a.toml: reviewer 1: it has no id"),
        ({"a.md": "---\n---\n", "token": TOKEN}, "others can read"),
    ],
)
def test_a_folder_that_cannot_be_served_is_refused(tmp_path, files, cause):
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
        (tmp_path / name).chmod(0o644)
    env = {"ANTHROPIC_API_KEY": "made-up", "LOBES_HOME": str(tmp_path)}
    result = CliRunner().invoke(main, ["serve", str(tmp_path), "--port", "0"], env=env)
    assert result.exit_code == 2 and cause in result.stderr
