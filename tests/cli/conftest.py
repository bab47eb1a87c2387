import pytest
from support.command import write_agent

from lobes.testing import Simulator


@pytest.fixture
def api(monkeypatch):
    """A simulator that the command finds as users' settings would, which the `claude` fixture overrides."""
    with Simulator() as simulator:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", simulator.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
        yield simulator
        assert not simulator.problems


@pytest.fixture
def blair(tmp_path):
    return write_agent(tmp_path / "my agents")
