import pytest
from support.agents import Shop


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(autouse=True)
def no_request_breaks_a_rule(claude):
    """A test that expects a rejection clears the list."""
    yield
    assert [request.error for request in claude.rejected] == []
