"""One server for all the tests that leave it running. Each names its own sessions and items."""

import pytest
from support.serving import front_desk, serving, shop

from lobes.testing import Simulator

KEY = "a-made-up-api-key"


@pytest.fixture(scope="session")
def _shop(tmp_path_factory):
    folder = shop(tmp_path_factory.mktemp("shop"))
    front = "name: mé/mo\nmemory: true\ntools: [{type: web_search_20250305, name: web_search}]"
    (folder / "mémo.md").write_text(f"---\n{front}\n---\nYou remember.\n", encoding="utf-8")
    with Simulator(api_key=KEY) as simulator:
        env = {"ANTHROPIC_BASE_URL": simulator.url, "ANTHROPIC_API_KEY": KEY, "LOBES_HOME": str(folder / "home")}
        with serving(folder, None, "--allow-host", "lobes.test", env=env) as server:
            server.folder, server.key = folder, KEY
            yield server, simulator


@pytest.fixture
def api(_shop):
    yield _shop[0]
    assert "Traceback" not in _shop[0].stderr


@pytest.fixture
def model(_shop):
    """The simulator behind `api`, with an empty script."""
    simulator = _shop[1]
    simulator.requests.clear()
    yield simulator
    simulator._api.script.steps.clear()


@pytest.fixture(scope="session")
def _desk(tmp_path_factory):
    folder = front_desk(tmp_path_factory.mktemp("desk"))
    with Simulator(api_key=KEY) as simulator:
        env = {"ANTHROPIC_BASE_URL": simulator.url, "ANTHROPIC_API_KEY": KEY, "LOBES_HOME": str(folder / "home")}
        with serving(folder, None, "--allow-origin", "HTTPS://Shop.test:443/", env=env) as server:
            server.folder, server.model = folder, simulator
            yield server


@pytest.fixture
def desk(_desk):
    """A server with the agent `front`. Its simulator is `desk.model`."""
    _desk.model.requests.clear()
    yield _desk
    _desk.model._api.script.steps.clear()
    assert "Traceback" not in _desk.stderr


@pytest.fixture
def customer(desk, request):
    """In a scope of this test's own, which is `customer.scope`."""
    caller = desk.holding(agent="front", scope=request.node.name)
    caller.scope = request.node.name
    return caller
