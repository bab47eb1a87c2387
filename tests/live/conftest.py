"""Each test here runs twice: against the simulator in `make test`, and against the real API in `make test-live`.

A test that passes in the first and fails in the second has found a rule that the simulator has wrong.
"""

import os

import pytest

LIVE = [
    pytest.mark.live,
    pytest.mark.skipif(os.environ.get("LOBES_TEST_LIVE") != "1", reason="LOBES_TEST_LIVE is not 1"),
]


@pytest.fixture(autouse=True, params=["simulated", pytest.param("live", marks=LIVE)])
def script(request):
    """`claude.reply` of the simulator. The real model needs no script, so there it does nothing."""
    if request.param == "live":
        return lambda *args, **options: None
    return request.getfixturevalue("claude").reply
