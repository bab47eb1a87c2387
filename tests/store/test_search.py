import pytest
from support.stores import everything

import lobes
from lobes.store import search, sessions


@pytest.mark.parametrize("rare", [1, search.RARE], ids=["common words", "rare words"])
async def test_the_index_follows_sessions_as_they_grow_and_are_erased(api, store, monkeypatch, rare):
    monkeypatch.setattr(search, "RARE", rare)
    monkeypatch.setattr(search, "SESSIONS_PER_STEP", 2)
    api.reply("Noted.", times=None)
    agent = lobes.Agent(name="blair", store=store)
    opened = agent.records.store

    async def found(words):
        await search.catch_up(opened, "blair")
        heads = await opened.read(lambda tx: search.find(tx, "blair", sessions.STATUSES, words, sessions.NEWEST, 9))
        return [head.name for head in heads]

    for name, prompt in zip("abcde", ("oak desk", "oak lamp", "pine desk", "oak desk", "rug"), strict=True):
        await agent.run(prompt, session=name)
    await lobes.Agent(name="other", store=store).run("oak desk", session="z")
    assert await found("oak desk") == ["d", "a"]

    await agent.run("and a desk for Zanzibar", session="b")
    assert await found("oak desk") == ["b", "d", "a"]
    await agent.erase("b")
    assert await found("zanzibar") == []
    assert "zanzibar" not in str(await opened.read(everything)).lower()
