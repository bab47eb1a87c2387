import asyncio
import base64
import json
import logging
import ssl
import struct
import traceback
import zlib

import anthropic
import pytest
import trustme
from aiohttp import web
from support.wire import KEY, TRANSPORTS, claude_on, message, png, python, serving, shown_text, streamed

import lobes
from lobes.testing import Simulator
from lobes.testing.server.delivery import events_of

pytestmark = pytest.mark.usefixtures("waits")


def recording(seen, respond=lambda: web.json_response(message())):
    async def handler(request):
        seen.append((request, await request.read()))
        return respond()

    return handler


async def test_all_transports_send_the_same_request(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: a:b\nno colon\nanthropic-beta: from-env\n")
    seen = []
    async with serving(recording(seen, lambda: web.json_response(message('{"value": 1}')))) as url:
        for transport in TRANSPORTS:
            claude = claude_on(transport, f"{url}/gateway/", betas=["b-1", "b-2"], effort="low", cache=False)
            await lobes.Atom(claude, briefs="Bé terse").ask("Hi", attach=png())
    names = ("authorization", "x-api-key", "anthropic-version", "anthropic-beta", "content-type", "accept", "x-team")
    first, *others = [
        (it.method, it.path_qs, [it.headers.getall(name, None) for name in names], body) for it, body in seen
    ]
    assert others == [first, first]
    assert first[1] == "/gateway/v1/messages" and first[2][0] == [f"Bearer {KEY}"]
    assert (first[2][3], first[2][6]) == (["from-env,b-1,b-2"], ["a:b"])


def test_the_default_transport_loads_neither_the_sdk_nor_what_the_call_does_not_need(claude):
    claude.reply("ok")
    done = python("""
        import lobes, sys
        lobes.Atom().ask_sync("Hi")
        heavy = "anthropic httpx2 numpy rich click jsonschema opentelemetry sqlite3 imagesize".split()
        print([name for name in heavy if name in sys.modules])
    """)
    assert (done.stdout, done.stderr) == ("[]\n", "")


async def test_arguments_beat_the_environment_and_a_key_beats_a_token(monkeypatch):
    seen = []
    async with serving(recording(seen)) as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "env-token")
        await lobes.Atom().ask("Hi")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "env-key\n")
        await lobes.Atom().ask("Hi")
        await lobes.Atom(lobes.Claude(auth_token="given")).ask("Hi")
    assert [it.headers["authorization"] for it, _ in seen] == ["Bearer env-token", "Bearer env-key", "Bearer given"]


async def test_without_a_key_the_sdks_profile_is_used(monkeypatch, tmp_path):
    for folder, content in [
        ("configs", {"authentication": {"type": "user_oauth"}}),
        ("credentials", {"type": "oauth_token", "access_token": "made-up-token", "expires_at": 4 * 10**9}),
    ]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "default.json").write_text(json.dumps(content))
        (tmp_path / folder / "default.json").chmod(0o600)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    seen = []
    async with serving(recording(seen)) as url:
        await lobes.Atom(lobes.Claude(base_url=url, betas="b-1")).ask("Hi")
    headers = seen[0][0].headers
    assert headers["authorization"] == "Bearer made-up-token" and "b-1" in headers["anthropic-beta"]


@pytest.mark.parametrize("given", [False, True], ids=["no client", "a client"])
async def test_no_credentials_is_one_line_that_says_how_to_set_them(given, monkeypatch, tmp_path):
    if given:
        monkeypatch.delenv("ANTHROPIC_CONFIG_DIR")
        for name in ("HOME", "XDG_CONFIG_HOME", "APPDATA"):
            monkeypatch.setenv(name, str(tmp_path))
    with pytest.raises(lobes.ConfigError, match=r"^no credentials: set ANTHROPIC_API_KEY[^\n]*$"):
        await lobes.Atom(lobes.Claude(client=anthropic.AsyncAnthropic() if given else None)).ask("Hi")


@pytest.mark.parametrize("status", [301, 307, 308])
async def test_no_key_crosses_a_redirect(transport, status):
    seen = []
    async with serving(recording(seen)) as elsewhere:
        moved = recording([], lambda: web.Response(status=status, headers={"location": f"{elsewhere}/v1/messages"}))
        async with serving(moved) as url:
            with pytest.raises(lobes.APIError, match="redirect"):
                await lobes.Atom(claude_on(transport, url)).ask("Hi")
    assert not seen


async def test_a_proxy_is_used_unless_the_host_is_exempt(transport, monkeypatch):
    proxied, direct = [], []
    async with serving(recording(proxied)) as proxy, serving(recording(direct)) as url:
        monkeypatch.setenv("HTTP_PROXY", proxy.replace("//", "//me:password@"))
        await lobes.Atom(claude_on(transport, url)).ask("Hi")
        monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
        await lobes.Atom(claude_on(transport, url)).ask("Hi")
    assert [it.raw_path for it, _ in proxied] == [f"{url}/v1/messages"] and len(direct) == 1
    assert proxied[0][0].headers["proxy-authorization"] == "Basic " + base64.b64encode(b"me:password").decode()


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, whose authority is in `ca.pem` and trusted by nobody yet."""
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context


async def test_a_private_authority_is_trusted_only_when_it_is_set(transport, tls, tmp_path, monkeypatch, waits):
    seen = []
    async with serving(recording(seen), tls) as url:
        with pytest.raises(lobes.APIError, match="certificate") as caught:
            await lobes.Atom(claude_on(transport, url)).ask("Hi")
        assert (seen, waits, caught.value.cost.total) == ([], [], 0)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert (await lobes.Atom(claude_on(transport, url)).ask("Hi")).output == "Hello"


async def test_https_is_tunnelled_so_that_the_proxy_sees_no_key(transport, tls, tmp_path, monkeypatch):
    heads, tasks = [], []

    async def relay(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        tasks.extend(map(asyncio.create_task, (relay(reader, far_writer), relay(far_reader, writer))))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1")
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with serving(recording([]), tls) as url:
        assert (await lobes.Atom(claude_on(transport, url)).ask("Hi")).output == "Hello"
    proxy.close()
    assert heads[0].startswith(b"CONNECT 127.0.0.1:") and KEY.encode() not in heads[0]


@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        ("SSL_CERT_FILE", "missing.pem", "missing.pem"),
        ("HTTPS_PROXY", "socks5://127.0.0.1:9", "socks5 proxy"),
        ("HTTPS_PROXY", "http://me:made-up@127.0.0.1:port", "proxy"),
        ("ANTHROPIC_CUSTOM_HEADERS", "X-Key: made-up\x01", "ANTHROPIC_CUSTOM_HEADERS"),
    ],
)
async def test_a_bad_network_setting_is_named(monkeypatch, name, value, says):
    monkeypatch.setenv(name, value)
    with pytest.raises(lobes.ConfigError, match=says) as caught:
        await lobes.Atom(claude_on("default", "https://127.0.0.1:9")).ask("Hi")
    assert "made-up" not in str(caught.value)


async def test_no_key_reaches_an_error_a_repr_or_a_log(transport, monkeypatch, caplog):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Gateway: Bearer made-up-gateway-key")
    caplog.set_level(logging.DEBUG)
    echo = recording([], lambda: web.Response(status=401, text=f"Neither {KEY} nor made-up-gateway-key is valid"))
    async with serving(echo) as url:
        atom = lobes.Atom(claude_on(transport, url))
        with pytest.raises(lobes.APIError, match="is valid") as caught:
            await atom.ask("Hi")
    shown = f"{traceback.format_exception(caught.value)} {vars(caught.value)} {vars(atom)} {vars(atom.claude)}"
    assert "made-up" not in shown and KEY not in caplog.text


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_one_object_survives_many_event_loops(transport, waits):
    with Simulator() as api:
        api.reply("ok", times=4)
        atom = lobes.Atom(claude_on(transport, api.url))
        results = [asyncio.run(atom.ask("Hi")) for _ in range(3)] + [atom.ask_sync("Hi")]
    assert (api.count, waits, sum(result.cost.total for result in results)) == (4, [], api.bill)


def frame(payload, **headers):
    """One of AWS's binary event frames."""
    head = b"".join(
        bytes([len(name) + 1])
        + f":{name}\x07".replace("_", "-").encode()
        + struct.pack(">H", len(value))
        + value.encode()
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(head) + len(body) + 16, len(head))
    whole = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return whole + struct.pack(">I", zlib.crc32(whole))


def frames(reply):
    events = (base64.b64encode(json.dumps(event).encode()).decode() for event in events_of(reply, 2))
    return [frame({"bytes": event}, message_type="event", event_type="chunk") for event in events]


def cloud(seen):
    async def handler(request):
        seen.append((request, body := await request.json()))
        reply = message(model="claude-haiku-4-5-20251001", usage={"input_tokens": 10**6, "output_tokens": 0})
        if request.path.endswith("response-stream"):
            return web.Response(body=b"".join(frames(reply)), content_type="application/vnd.amazon.eventstream")
        if body.get("stream"):
            text = "".join(f"event: {it['type']}\ndata: {json.dumps(it)}\n\n" for it in events_of(reply, 2))
            return web.Response(text=text, content_type="text/event-stream")
        return web.json_response(reply)

    return handler


AWS = {"aws_access_key": "AKIAMADEUP", "aws_secret_key": "made-up-secret", "aws_region": "us-east-1"}
VERTEX = {"access_token": KEY, "project_id": "p", "region": "us-east5"}
HAIKU = "claude-haiku-4-5-20251001"


@pytest.mark.parametrize("prefix", ["", "Async"])
@pytest.mark.parametrize(
    ("kind", "credentials", "model", "path", "named", "dollars"),
    [
        ("Bedrock", AWS, HAIKU, f"/model/us.anthropic.{HAIKU}-v1:0/invoke", None, "1.1"),
        ("Bedrock", AWS, f"global.anthropic.{HAIKU}-v1:0", f"/model/global.anthropic.{HAIKU}-v1:0/invoke", None, "1"),
        ("BedrockMantle", AWS, "claude/haiku/v4.5", "/v1/messages", "anthropic.claude-haiku-4-5", "1.1"),
        (
            "Vertex",
            VERTEX,
            HAIKU,
            "/projects/p/locations/us-east5/publishers/anthropic/models/claude-haiku-4-5@",
            None,
            "1.1",
        ),
        ("Foundry", {"api_key": KEY}, "claude-haiku-4-5", "/v1/messages", "claude-haiku-4-5", "1"),
    ],
)
async def test_cloud_clients_ask_and_stream(prefix, kind, credentials, model, path, named, dollars):
    seen = []
    async with serving(cloud(seen)) as url:
        client = getattr(anthropic, f"{prefix}Anthropic{kind}")(base_url=url, **credentials)
        atom = lobes.Atom(lobes.Claude(model, client=client, betas="b-1", max_retries=0))
        asked, (events, result) = await atom.ask("Hi"), await streamed(atom)
    assert asked.output == result.output == shown_text(events) == "Hello"
    assert asked.cost.to_json()["total"] == result.cost.to_json()["total"] == dollars
    for request, body in seen:
        assert request.path.startswith(path) and body.get("model") == named
        assert (body.get("anthropic_version") == "bedrock-2023-05-31") == (kind == "Bedrock")
        assert body.get("anthropic_beta", [request.headers.get("anthropic-beta")]) == ["b-1"]


@pytest.mark.parametrize(("kind", "status"), [("throttlingException", 429), ("validationException", 400), (None, None)])
async def test_an_exception_or_a_damaged_frame_in_a_bedrock_stream_is_an_api_error(kind, status):
    last = (
        frame({"message": "No."}, message_type="exception", exception_type=kind)
        if kind
        else frames(message())[0][:-4] + bytes(4)
    )
    body, headers = b"".join(frames(message())[:4]) + last, {"x-amzn-requestid": "r1"}
    async with serving(recording([], lambda: web.Response(body=body, headers=headers))) as url:
        with pytest.raises(lobes.APIError) as caught:
            await streamed(lobes.Atom(lobes.Claude(client=anthropic.AsyncAnthropicBedrock(base_url=url, **AWS))))
    assert (caught.value.status, caught.value.retryable) == (status, status != 400)
    assert not kind or caught.value.request_id == "r1"
