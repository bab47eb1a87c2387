"""Keeps every test away from this machine's settings and off the network."""

import ipaddress
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from lobes.testing import Simulator

pytest_plugins = ["support.stores"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"
LIVE = os.environ.get("LOBES_TEST_LIVE") == "1"

strays = []


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost")


def refuse_the_network(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if not is_loopback(host):
        strays.append(host)
        raise PermissionError(f"tests stay on loopback, and {host} is not")


if not LIVE:
    sys.addaudithook(refuse_the_network)
    for name in list(os.environ):
        ambient = name.startswith(("ANTHROPIC", "CLAUDE", "LOBES_")) and not name.startswith("LOBES_TEST_")
        if ambient or name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"):
            del os.environ[name]


@pytest.fixture(autouse=True)
def sealed(monkeypatch, tmp_path_factory):
    """Scratch config folders and a closed port for an API, which child processes inherit."""
    scratch = tmp_path_factory.mktemp("config")
    monkeypatch.setenv("LOBES_HOME", str(scratch / "lobes"))
    if not LIVE:
        monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(scratch / "anthropic"))
        monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(scratch / "claude"))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
        monkeypatch.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
    yield
    seen, strays[:] = strays[:], []
    assert not seen, f"the test tried to leave loopback: {seen}"


@pytest.fixture(scope="session")
def shared():
    """`shared("data/llmbar")` is that path in the outside data, or skips the test."""

    def find(relative):
        if not (SHARED / relative).exists():
            pytest.skip(f"../shared/{relative} is absent")
        return SHARED / relative

    return find


@pytest.fixture
def spans(monkeypatch):
    """Call it for the OpenTelemetry spans that have ended."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # The public setter works once in a process.
    return exporter.get_finished_spans


@pytest.fixture
def api(monkeypatch):
    """A simulator that is found through the environment. Unlike `claude`, it leaves settings and stores as they are."""
    with Simulator() as simulator:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", simulator.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
        yield simulator
    assert not simulator.problems
    assert not simulator.rejected


@pytest.fixture(autouse=True)
def forget_refusals():
    """A later test's server may get the port of one that refused a feature."""
    yield
    if refusals := sys.modules.get("lobes.wire.refusals"):
        refusals._shared.clear()
