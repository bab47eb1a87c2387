import pytest
from support.panels import respond

from lobes.testing import Failure

pytestmark = pytest.mark.cluster

ITEMS = "/v1/panels/deals/items"


def test_an_item_that_meets_a_revoked_key_on_a_worker_is_not_decided_and_keeps_its_votes(cluster, api):
    cluster.worker()
    server = cluster.server()
    for reply in (respond("approve"), lambda request: Failure(401), respond("approve")):
        api.reply(reply)
    assert server.post(ITEMS, id="i1").status_code == 502
    assert server.get(ITEMS + "/i1").status_code == 404
    votes = server.post(ITEMS, id="i1").json()["votes"]
    assert ([vote["position"] for vote in votes], api.count) == (["approve", "approve"], 3)
