import pytest

from lobes.testing import Simulator


@pytest.fixture
def api(monkeypatch):
    """A simulator that, unlike `claude`, leaves each store where it is: on PostgreSQL, or open to a child process."""
    with Simulator() as simulator:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", simulator.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "simulated-key")
        yield simulator
    assert not simulator.problems
    assert not simulator.rejected
