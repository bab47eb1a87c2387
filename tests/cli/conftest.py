import pytest
from support.command import write_agent


@pytest.fixture
def blair(tmp_path):
    return write_agent(tmp_path / "my agents")
