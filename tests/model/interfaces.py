"""The ways in which a person reaches an agent, behind the same few methods.

`send`, `resume` and `decide` return what `lobes run --json` prints, or a status of "failed" or "killed".
"""

import itertools
import json
from pathlib import Path

import requests
from support.serving import TOKEN, until

DESK = Path(__file__).with_name("desk")
FILE = str(DESK / "clerk.md")
SESSION = "s"
SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "count": {"type": "integer", "minimum": 1}},
    "required": ["text", "count"],
    "additionalProperties": False,
}
KILLED = {"status": "killed"}


class Library:
    """Each call is made by a new process."""

    forms = ("text", "typed", "checked")

    def __init__(self, host, store, style):
        self._host, self._store, self._style = host, store, style

    def send(self, run, plan):
        return self._turn(run, plan, "run", run.prompt(plan.n), session=SESSION)

    def resume(self, run):
        return self._turn(run, run.plan, "resume", SESSION)

    def decide(self, run, approve, deny):
        return self._turn(run, run.plan, "resume", SESSION, approve=approve, deny=deny)

    def cancel(self, run):
        return _printed(self._call("cancel", SESSION, scope=run.name))

    def show(self, run):
        return _printed(self._call("show", SESSION, scope=run.name))

    def costs(self):
        return {row["scope"]: row["cost"] for row in _printed(self._call("costs", by="scope"))["rows"]}

    def kill(self, number):
        self._running.kill(number)

    def _turn(self, run, plan, *args, **options):
        check = {"check": plan.check and run.prompt(plan.check.n)}
        goal = {"typed": {"output": SCHEMA}, "checked": check}.get(plan.form, {})
        self._running = self._call(*args, scope=run.name, **options, **goal)
        return _printed(self._running)

    def _call(self, method, *args, **options):
        call = {"style": self._style, "file": FILE, "store": self._store}
        return self._host.start(library=call | {"method": method, "args": args, "options": options})


class Command(Library):
    """There is no command that cancels, so that is left to the library."""

    forms = ("text", "typed")

    def __init__(self, host, store, folder):
        super().__init__(host, store, "sync")
        self._schema = folder / "schema.json"
        self._schema.write_text(json.dumps(SCHEMA))

    def send(self, run, plan):
        return self._turn(run, plan, "run", FILE, run.prompt(plan.n), "--session", SESSION)

    def resume(self, run):
        return self._turn(run, run.plan, "run", "--resume", "--session", SESSION)

    def decide(self, run, approve, deny):
        if approve and deny:
            self._turn(run, run.plan, "deny", SESSION, *deny, "--record-only")
        told = self._turn(run, run.plan, "approve" if approve else "deny", SESSION, *(approve or deny))
        return self.resume(run) if told["status"] == "done" and "output" not in told else told

    def show(self, run):
        return _printed(self._command("sessions", "show", SESSION, "--scope", run.name))

    def costs(self):
        return {row["scope"]: row["cost"] for row in _printed(self._command("costs", "--by", "scope"))["rows"]}

    def _turn(self, run, plan, *words):
        schema = ("--schema", str(self._schema)) if plan.form == "typed" else ()
        self._running = self._command(*words, "--scope", run.name, *schema)
        return _printed(self._running)

    def _command(self, *words):
        return self._host.start(command=[*words, "--store", self._store, "--json"])


def _printed(process):
    code = process.wait().read("code")
    assert code != "70", f"session: it crashed: {process.read('err')}"
    if code in ("0", "3"):
        return json.loads(process.read("out"))
    return {"status": "failed", "error": process.read("err")} if code else KILLED


class Http:
    forms = ("text",)

    def __init__(self, host, store, *flags):
        self._host, self._flags = host, [str(DESK), "--store", store, "--drain", "0", *flags]
        self._start()

    def send(self, run, plan):
        return self._turn(run, "messages", {"prompt": run.prompt(plan.n)})

    def resume(self, run):
        return self._turn(run, "resume")

    def decide(self, run, approve, deny):
        return self._turn(run, "approvals", {"approve": approve, "deny": dict.fromkeys(deny, "No.")})

    def cancel(self, run):
        return self._session("POST", run, "/cancel").json()["cancelled"]

    def show(self, run):
        return self._session("GET", run).json()

    def costs(self):
        rows = self._request("GET", "/v1/costs?by=scope").json()["data"]
        return {row["key"]["scope"]: row["cost"] for row in rows}

    def kill(self, number):
        self._server.kill(number)
        self._start()

    def _start(self):
        server = self._server = self._host.start(command=["serve", *self._flags, "--port", "0"])
        until(lambda: server.read("out").endswith("\n") or server.has_ended())
        self._url = server.read("out").strip()
        assert self._url, server.read("err")

    def _turn(self, run, route, body=None, **headers):
        try:
            response = self._session("POST", run, f"/{route}", json=body, headers=headers)
        except requests.ConnectionError:
            return KILLED
        assert response.status_code != 500, self._server.read("err")
        return response.json() if response.ok else {"status": "failed", "error": response.text}

    def _session(self, method, run, route="", **options):
        return self._request(method, f"/v1/agents/clerk/sessions/{SESSION}{route}?scope={run.name}", **options)

    def _request(self, method, path, headers=None, **options):
        headers = {"Authorization": f"Bearer {TOKEN}"} | (headers or {})
        return requests.request(method, self._url + path, headers=headers, timeout=60, **options)


class RetriedHttp(Http):
    """A client that loses each first response, and that never calls `resume`: it sends the message again."""

    _keys = itertools.count()

    def send(self, run, plan):
        return self._twice(run, "messages", {"prompt": run.prompt(plan.n)}, f"task-{plan.n}")

    def resume(self, run):
        return self.send(run, run.plan)

    def decide(self, run, approve, deny):
        body = {"approve": approve, "deny": dict.fromkeys(deny, "No.")}
        return self._twice(run, "approvals", body, f"decision-{next(self._keys)}")

    def _twice(self, run, route, body, key):
        first = self._turn(run, route, body, **{"Idempotency-Key": key})
        if first["status"] not in ("done", "waiting"):
            return first
        second = self._turn(run, route, body, **{"Idempotency-Key": key})
        for field in ("status", "output", "pending"):
            assert second.get(field) == first.get(field), f"answer: a retry got {second}, and not {first}"
        return second


class Workers(Http):
    """The server only queues the turn. What is killed is the worker."""

    def __init__(self, host, store, temporal):
        super().__init__(host, store, "--temporal", temporal)
        self._hire()

    def kill(self, number):
        self._worker.kill(number)
        self._hire()

    def _hire(self):
        worker = self._worker = self._host.start(command=["worker", *self._flags])
        until(lambda: "Working for" in worker.read("err") or worker.has_ended())
        assert not worker.has_ended(), worker.read("err")
