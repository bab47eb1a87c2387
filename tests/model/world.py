"""All that lies outside lobes and outlives its processes: the API with its bill and its faults, and what tools did."""

import itertools
import re
from dataclasses import replace

from lobes.testing import Failure, Simulator

from .claude import blocks_in, respond
from .plans import CTRL_C, STOPPING, leaf

FOLLOW_UP = 999
TIMES = {"outage": 6, "limited": 2}
_TASK = re.compile(r"Task (run\d+)/(\d+)\.")


class World:
    def __init__(self, simulator: Simulator, folder):
        self.simulator, self.folder = simulator, folder
        self._runs, self._numbers = {}, itertools.count()
        simulator.reply(self._answer, times=None)

    def begin(self, plan):
        name = f"run{next(self._numbers)}"
        self._runs[name] = Run(name, plan, self.folder / name)
        return self._runs[name]

    def _answer(self, request):
        texts = " ".join(block.get("text", "") for block in blocks_in(request, "user"))
        name, task = _TASK.findall(texts)[-1]
        return self._runs[name].answer(int(task), request)


class Run:
    """One plan, played once. Its name is also its scope."""

    def __init__(self, name, plan, folder):
        self.name, self.plan, self._folder = name, plan, folder
        self.requests, self.struck = [], []
        self._plans = {it.n: it for it in (*plan.tree(), leaf(FOLLOW_UP))}
        self._due = {it.site: [it] * TIMES.get(it.kind, 1) for it in plan.incidents}
        self._stalled = []
        folder.mkdir(parents=True)
        (folder / "writes").touch()
        for site in self._due:
            if site.startswith("tool"):
                (folder / f"{site}.trap").touch()

    def prompt(self, task):
        return f"Task {self.name}/{task}."

    @property
    def writes(self):
        return sorted(map(int, (self._folder / "writes").read_text().split()))

    @property
    def bill(self):
        return sum(request.cost for request in self.requests)

    def strike(self, site):
        """The incident that is due at `site`, if any, which has now happened."""
        if self._due.get(site):
            self.struck.append(self._due[site].pop())
            return self.struck[-1]
        return None

    def answer(self, task, request):
        self.requests.append(request)
        step, reply = respond(self._plans[task], self.name, request)
        if not (incident := self.strike(f"reply {step.n}")):
            return reply
        if incident.kind in (*STOPPING, CTRL_C):
            self._stalled.append((incident, request))
            return replace(reply, fault="pings")
        return {
            "overloaded": Failure(529, retry_after=0),
            "outage": Failure(503, retry_after=0),
            "limited": Failure(429, retry_after=0),
            "revoked": Failure(401),
            "dropped": Failure("drop"),
            "broken": replace(reply, fault="drop"),
        }[incident.kind]

    def held(self):
        """The incident for which the turn is now being held, in a reply that is already billed or in a tool."""
        if self._stalled and self._stalled[0][1].status:
            return self._stalled.pop(0)[0]
        return next(filter(None, (self.strike(path.stem) for path in self._folder.glob("*.sprung"))), None)

    def release(self, incident):
        (self._folder / f"{incident.site}.sprung").unlink(missing_ok=True)
