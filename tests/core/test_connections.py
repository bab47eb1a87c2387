import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, resource, lobes

async def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    atom = lobes.Atom(lobes.Claude(max_retries=0))
    print(len(await asyncio.gather(*(atom.ask("Hi") for _ in range(100)))))

asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")
def test_more_calls_than_open_files_take_turns(claude):
    claude.reply("Hello", delay=0.2, times=None)
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "100\n"
