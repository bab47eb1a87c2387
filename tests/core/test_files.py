"""The Files API, on every transport."""

import tracemalloc

import pytest
from aiohttp import web
from support.wire import claude_on, png, python, serving

import lobes
from lobes.testing import Simulator
from lobes.wire.files import File

CODE = {"type": "code_execution_20260120", "name": "code_execution"}


async def test_a_file_is_uploaded_attached_and_deleted(api, tmp_path, waits):
    claude = api.atom().claude
    (path := tmp_path / "Größe 1.txt").write_text("Large.")
    text, image = await claude.upload(path, expires=3600), await claude.upload(png())
    stored = [(it.name, it.media_type, it.data) for it in (api.files[text], api.files[image])]
    assert stored == [("Größe 1.txt", "text/plain", b"Large."), ("file.png", "image/png", png())]
    api.reply("Read.")
    await lobes.Atom(claude).ask("Size?", attach=[lobes.Document(file_id=text)])
    await claude.delete_file(text)
    with pytest.raises(lobes.APIError, match="404"):
        await claude.delete_file(text)
    with pytest.raises(lobes.ConfigError, match="cannot read"):
        await claude.upload(tmp_path / "absent")


def test_the_sync_twins_do_not_import_the_sdk():
    with Simulator() as api:
        ran = python(f"""
            import sys, lobes
            claude = lobes.Claude(api_key="made-up", base_url="{api.url}")
            claude.delete_file_sync(claude.upload_sync(b"1,2", name="a.csv"))
            assert "anthropic" not in sys.modules
        """)
    assert (ran.returncode, ran.stderr) == (0, "")


async def test_a_made_file_stays_in_its_folder_and_replaces_nothing(api, tmp_path):
    names = ["../../a.txt", "C:\\x\\a.txt", "..", ".bashrc", "NUL.txt", "-rf", "é" * 300 + ".csv", "a\0\nb"]
    api.reply("Made.", files={name: name.encode() for name in names})
    result = await lobes.Agent(api.atom().claude, tools=[CODE]).run("Go")
    assert [file.name for file in result.files] == names and await result.files[0].read() == b"../../a.txt"
    saved = [await file.save(tmp_path / "out") for file in result.files]
    assert [it.name for it in saved] == [
        "a.txt",
        "a (2).txt",
        "file",
        "bashrc",
        "_NUL.txt",
        "rf",
        "é" * 80 + ".csv",
        "a__b",
    ]
    assert [it.read_text() for it in saved] == names and set((tmp_path / "out").iterdir()) == set(saved)


async def test_a_large_download_is_not_held_in_memory_and_a_cut_one_starts_again(tmp_path, waits):
    chunk, chunks, asked = bytes(2**18), 160, []

    async def handler(request):
        asked.append(request.path)
        response = web.StreamResponse(headers={"content-length": str(chunks * len(chunk))})
        await response.prepare(request)
        for _ in range(chunks if len(asked) == 3 else 3):
            await response.write(chunk)
        request.transport.close()
        return response

    async with serving(handler) as url:
        with pytest.raises(lobes.APIError, match="broke"):
            await File("f", "a.bin", claude_on("default", url, max_retries=0)).save(tmp_path / "out")
        assert not list((tmp_path / "out").iterdir())
        tracemalloc.start()
        path = await File("f", "a.bin", claude_on("default", url)).save(tmp_path / "out")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert path.stat().st_size == chunks * len(chunk) > 4 * peak
