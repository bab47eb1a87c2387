from support.serving import events_in, session_path

from lobes.testing import Cited


def test_a_reply_its_retry_its_events_and_the_history_have_the_same_citations(api, model):
    path, page = session_path("cited"), {"url": "https://example.com/", "title": "Weather"}
    model.reply(["It is ", Cited("sunny.", quote="Sun all day", **page)])
    message = {"headers": {"Idempotency-Key": "k"}, "prompt": "Weather?"}
    first = api.post(path + "/messages", **message).json()
    (citation,) = first["citations"]
    assert citation.items() >= {"quote": "Sun all day", "pages": [], **page}.items()
    assert first["output"][slice(*citation["span"])] == "sunny."
    assert api.post(path + "/messages", **message).json()["citations"] == [citation]
    assert api.get(path).json()["history"][0]["citations"] == [citation]
    assert [*events_in(api.stream(path + "/events"))][-1]["citations"] == [citation]
