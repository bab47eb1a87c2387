"""A real `lobes serve` process, and a client for it.

with serving(folder, store) as server:      # in a test that has the `claude` fixture, which the process talks to
    server.post("/v1/agents/blair/sessions/s/messages", prompt="Hello").json()
with serving(demo=True) as server:          # `lobes demo --serve`
    page.goto(server.link)
"""

import contextlib
import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import requests

TOKEN = "a-token-for-the-tests"
EVENTS = {"Accept": "text/event-stream"}

AGENT = """\
---
name: blair
model: claude/sonnet
tools: ["shop:refund", "shop:look_up"]
---
You help the shop's customers.
"""
TOOLS = '''\
import os
import time
from pathlib import Path

import lobes

HERE = Path(__file__).parent


@lobes.tool(approval=True)
def refund(order_id: str, cents: int) -> str:
    """Pay an order back."""
    with open(HERE / "refunds.txt", "a") as paid:
        print(order_id, cents, file=paid)
    return f"refunded {cents}"


@lobes.tool(read_only=True)
def look_up(order_id: str) -> str:
    """Find an order. "held" waits for a file named go, and "fatal" ends the process."""
    while order_id == "held" and not (HERE / "go").exists():
        time.sleep(0.01)
    if order_id == "fatal":
        os._exit(1)
    return f"order {order_id} has shipped"
'''
PANEL = """\
[[reviewers]]
id = "risk"
system = "You review risk."

[[reviewers]]
id = "finance"
system = "You review cost."
"""


def shop(folder):
    """Fill a folder with the agent `blair` (tools `refund`, which waits, and `look_up`) and the panel `deals`."""
    folder.mkdir(exist_ok=True)
    for name, text in (("blair.md", AGENT), ("shop.py", TOOLS), ("deals.toml", PANEL)):
        (folder / name).write_text(text)
    return folder


def session_path(id, agent="blair"):
    return f"/v1/agents/{quote(agent, safe='')}/sessions/{quote(id, safe='')}"


def events_in(response):
    for line in response.iter_lines(chunk_size=None):
        if line.startswith(b"data: "):
            yield json.loads(line[6:])


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class Server:
    def __init__(self, process, errors):
        self.process, self._errors = process, errors
        self.url = process.stdout.readline().strip()
        assert self.url, self.stderr
        self.token = TOKEN
        self.link = f"{self.url}/#token={TOKEN}"

    @property
    def stderr(self):
        return Path(self._errors.name).read_text()

    def holding(self, **holder):
        """The same server, with a token that is made as by `lobes.server.token(**holder)`."""
        other = copy.copy(self)
        other.token = self.post("/v1/tokens", **holder).json()["token"]
        other.link = f"{self.url}/#token={other.token}"
        return other

    def request(self, method, path, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {})
        return requests.request(method, self.url + path, headers=headers, timeout=60, **options)

    def get(self, path, **params):
        return self.request("GET", path, params=params)

    def post(self, path, headers=None, **body):
        return self.request("POST", path, headers, json=body or None)

    def stream(self, path, headers=None, **body):
        """An open response, for `events_in`. It is a POST if there is a body."""
        return self.request("POST" if body else "GET", path, EVENTS | (headers or {}), json=body or None, stream=True)


@contextlib.contextmanager
def serving(folder=None, store=None, *flags, demo=False, env=None):
    command = ["demo", "--serve"] if demo else ["serve", str(folder), "--store", str(store or folder / "store.db")]
    with (
        tempfile.NamedTemporaryFile() as errors,
        subprocess.Popen(
            [sys.executable, "-m", "lobes", *command, "--port", "0", *flags],
            env=os.environ | {"LOBES_TOKEN": TOKEN} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            yield Server(process, errors)
        finally:
            process.kill()


FRONT = """\
---
name: front
model: claude/sonnet
max_tokens: 2000
tools: ["shop:refund", "shop:look_up", "desk:locate", "desk:note", "desk:add_to_basket",
  {type: code_execution_20250825, name: code_execution}]
agents: [blair.md]
deps: desk:customer
---
You answer in the shop's chat.
"""
DESK = '''\
import lobes


@lobes.tool(external=True, read_only=True)
def locate(precise: bool) -> str:
    """Ask the browser where the customer is."""


@lobes.tool(external=True)
def add_to_basket() -> str:
    """Have the page add the item."""


def note(ctx: lobes.Context, text: str) -> str:
    """Write to the customer's file."""
    ctx.progress("Writing")
    return f"noted for {ctx.deps}"


def customer(scope, session):
    return f"customer {scope}"
'''


def front_desk(folder):
    """The shop, with the agent `front`: it has a browser's tool, a writing tool, `deps`, and `blair` as a child."""
    (shop(folder) / "front.md").write_text(FRONT)
    (folder / "desk.py").write_text(DESK)
    return folder


def sent(text, id="m1", chat="c", **more):
    """What `useChat` posts for a message."""
    return {"id": chat, "messages": [{"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}], **more}


def chunks_in(response):
    """Of a UI message stream."""
    assert response.status_code == 200, response.text
    for line in response.iter_lines(chunk_size=None):
        if line.startswith(b"data: {"):
            yield json.loads(line[6:])
