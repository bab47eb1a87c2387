"""Running the command: in this process, as a process, and on a terminal."""

import json
import os
import pty
import re
import select
import shlex
import sys
import time
from subprocess import Popen

from click.testing import CliRunner

from lobes.cli.main import main

COMMAND = [sys.executable, "-m", "lobes"]
PATIENCE = 60

TOOLS = '''
import os, signal
from pathlib import Path

import lobes

DONE = Path(__file__).with_name("done.txt")


@lobes.tool(approval=True)
def refund(order: str, note: str = "") -> str:
    """Refund an order."""
    with DONE.open("a") as file:
        file.write(order + "\\n")
    return "refunded " + order


@lobes.tool(read_only=True)
def echo(text: str) -> str:
    """Repeat a text."""
    print("chatter")
    return text


def fail(text: str) -> str:
    """Raise."""
    raise ValueError(text)


def crash() -> str:
    """Do some work, and die."""
    with DONE.open("a") as file:
        file.write("crash\\n")
    os.kill(os.getpid(), signal.SIGKILL)
'''


def lobes(*args, input=None):
    return CliRunner().invoke(main, list(map(str, args)), input=input, catch_exceptions=False)


def data(*args, input=None):
    return json.loads(lobes(*args, "--json", input=input).stdout)


def offered(text, verb):
    """The arguments of the `lobes VERB ...` line that the command printed."""
    return shlex.split(re.search(rf"lobes ({verb} .*)", text)[1])


def write_agent(folder, front=""):
    """An agent named blair. Its module's name is unique, since imports are cached."""
    module = f"shop_{os.urandom(4).hex()}"
    folder.mkdir(exist_ok=True)
    (folder / f"{module}.py").write_text(TOOLS)
    tools = "".join(f"  - {module}:{name}\n" for name in ("refund", "echo", "fail", "crash"))
    (folder / "blair.md").write_text(f"---\nname: blair\n{front}tools:\n{tools}---\nYou run the shop.\n")
    return folder / "blair.md"


def done(agent):
    path = agent.with_name("done.txt")
    return path.read_text().split() if path.exists() else []


class Terminal:
    """The command on a pseudo-terminal that is its controlling one, so that Ctrl-C is a real signal."""

    def __init__(self, *args):
        self._fd, child = pty.openpty()
        start = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); from lobes.cli.main import main; main()"
        self._process = Popen(
            [sys.executable, "-c", start, *map(str, args)],
            stdin=child,
            stdout=child,
            stderr=child,
            start_new_session=True,
            env=os.environ | {"TERM": "xterm", "INPUTRC": os.devnull},
        )
        os.close(child)
        self.screen, self._seen = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
        os.close(self._fd)

    def expect(self, text):
        deadline = time.monotonic() + PATIENCE
        while (at := self.screen.find(text.encode(), self._seen)) < 0:
            assert self._read(deadline), f"no {text!r} in {self.screen[self._seen :]!r}"
        self._seen = at + len(text.encode())

    def type(self, keys, after=None):
        if after:
            self.expect(after)
        os.write(self._fd, keys.encode())

    def interrupt(self, after):
        self.expect(after)
        time.sleep(0.3)  # Python's readline overlooks a signal that comes while it is still echoing a key.
        self.type("\x03")

    def exit_code(self):
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        return self._process.wait(PATIENCE)

    def _read(self, deadline):
        if not select.select([self._fd], [], [], max(0, deadline - time.monotonic()))[0]:
            return False
        try:
            chunk = os.read(self._fd, 65536)
        except OSError:
            return False
        self.screen += chunk
        return bool(chunk)
