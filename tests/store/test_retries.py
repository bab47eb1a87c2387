from lobes.store import open_store, retries


async def test_a_key_is_kept_for_a_week_after_its_last_use(store):
    db = open_store(store)

    async def first(name, state, day):
        def work(tx):
            tx.now = day * 24 * 60 * 60 * 1000
            return retries.first(tx, name, "body", state)[1]

        return await db.write(work)

    assert [await first("old", "a", 0), await first("used", "a", 0), await first("used", "b", 6)] == ["a"] * 3
    await first("new", "a", 8)
    assert await db.read(lambda tx: tx.all("SELECT name FROM retries ORDER BY name")) == [("new",), ("used",)]
