import asyncio

import pytest

import lobes

PROMPTS = [f"row {number}" for number in range(300)]


def test_an_error_in_the_callers_loop_is_the_only_one_reported(claude, caplog):
    claude.reply("fine", times=None, delay=0.01)

    async def main():
        rows = lobes.Atom().map(PROMPTS, job="j", store="app.db")
        async for _ in rows:
            raise ValueError("the caller's own")

    with pytest.raises(ValueError, match="own"):
        asyncio.run(main())
    assert not caplog.records
    assert [row.result.output for row in lobes.Atom().map_sync(PROMPTS, job="j", store="app.db")] == ["fine"] * 300
