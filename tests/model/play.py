"""Takes one plan through one interface, as a careful person would, and checks each promise.

A failure's message begins with the promise that was broken: answer, writes, ledger or session.
"""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from decimal import Decimal

from support.serving import TOKEN

from lobes.testing import Simulator

from .interfaces import Command, Http, Library, RetriedHttp, Workers
from .plans import CTRL_C, LASTING, STOPPING, leaf
from .processes import Host
from .world import FOLLOW_UP, World

LOCAL = ("async", "sync", "command", "http", "http retried")
SIGNALS = {"kill": signal.SIGKILL, CTRL_C: signal.SIGINT}
LOSING = (*STOPPING, CTRL_C, "dropped", "broken")
"""After these, nobody can know what a request cost."""


@contextlib.contextmanager
def stage(folder, new_store, names=LOCAL, temporal=None, env=None):
    """Yields a function that plays a plan on each of the interfaces side by side, and lists what went wrong."""
    makers = {
        "async": lambda store: Library(host, store, "async"),
        "sync": lambda store: Library(host, store, "sync"),
        "command": lambda store: Command(host, store, folder),
        "http": lambda store: Http(host, store),
        "http retried": lambda store: RetriedHttp(host, store),
        "workers": lambda store: Workers(host, store, temporal),
    }

    def attempt(name, plan):
        try:
            Play(interfaces[name], world.begin(plan)).check()
        except AssertionError as error:
            return f"{error} ({name})"
        return None

    def play(plan):
        able = [name for name in names if plan.form in interfaces[name].forms]
        faults = list(filter(None, threads.map(attempt, able, [plan] * len(able))))
        refusals = [*simulator.problems, *(request.error for request in simulator.rejected)]
        del simulator.problems[:], simulator.rejected[:]
        return faults + [f"session: the API refused a request: {it}" for it in refusals]

    folder.mkdir(exist_ok=True)
    with Simulator() as simulator, ThreadPoolExecutor(len(names)) as threads:
        world = World(simulator, folder)
        settings = {"ANTHROPIC_BASE_URL": simulator.url, "ANTHROPIC_API_KEY": "made-up-key", "LOBES_TOKEN": TOKEN}
        with Host(folder, settings | {"DESK_RECORDS": str(folder)} | (env or {})) as host:
            interfaces = {name: makers[name](new_store()) for name in names}
            yield play


class Play:
    def __init__(self, interface, run):
        self.interface, self.run, self.plan = interface, run, run.plan
        self._decided, self._cancelled = set(), False

    def check(self):
        run, plan = self.run, self.plan
        outcome = self._finish_turn()
        assert set(run.struck) == set(plan.incidents), f"answer: after only {run.struck}, it ended with {outcome}"
        self._check_answer(outcome, self.interface.show(run))
        turn_bill, sent = run.bill, len(run.requests)

        following = self._act(self.interface.send, leaf(FOLLOW_UP))
        assert following.get("output") == leaf(FOLLOW_UP).answer, f"session: the next message got {following}"
        if self._cancelled:
            joined = run.prompt(plan.n) + run.prompt(FOLLOW_UP)
            assert _bare(run.requests[sent].prompt) != _bare(joined), "session: a cancelled message was sent as new"

        due = [n for n in plan.writes if n in run.writes or not self._cancelled]
        assert run.writes == due, f"writes: {run.writes} ran, and not {due}"

        shown = self.interface.show(run)
        if outcome["status"] == "done":
            self._check_cost("the result", outcome["cost"], turn_bill)
        self._check_cost("the turn", shown["history"][0]["cost"], turn_bill)
        self._check_cost("the next result", following["cost"], run.bill - turn_bill, is_knowable=True)
        self._check_cost("the session", shown["cost"], run.bill)
        self._check_cost("costs", self.interface.costs()[run.name], run.bill)

    def _finish_turn(self):
        excused = 0
        outcome = self._act(self.interface.send, self.plan)
        while not self._cancelled:
            excuses = sum(it.kind in (*LASTING, *SIGNALS) for it in self.run.struck)
            if outcome["status"] == "waiting":
                outcome = self._decide(outcome["pending"])
            elif outcome["status"] != "done" and excuses > excused:
                excused, outcome = excuses, self._act(self.interface.resume)
            else:
                break
        return outcome

    def _decide(self, pending):
        """Each call gets the plan's decision the first time that it is asked. A repeat of it is denied."""
        uses = {use.n: use for use in self.plan.team_uses}
        approve, deny = [], []
        for call in pending[: 1 if self.plan.decides_singly else None]:
            use = uses[call["args"]["n"]]
            assert use.tool == "refund" or self.plan.cuts_off(use), f"session: parked for no reason on {call}"
            if self.run.strike(f"approval {use.n}"):
                self._cancel()
                return {"status": "cancelled"}
            is_first = use.tool == "refund" and use.n not in self._decided
            (approve if is_first and use.approved else deny).append(call["id"])
            self._decided.add(use.n)
        outcome = self._act(self.interface.decide, approve, deny)
        if self.plan.repeats_decisions and outcome["status"] in ("done", "waiting") and not self._cancelled:
            before = self.run.writes, len(self.run.requests), outcome.get("output"), outcome.get("pending")
            again = self._act(self.interface.decide, approve, deny)
            after = self.run.writes, len(self.run.requests), again.get("output"), again.get("pending")
            assert after == before, f"writes: a repeated decision turned {before} into {after}: {again}"
        return outcome

    def _act(self, method, *args):
        """Calls the interface, and kills or cancels the turn wherever it is held for that."""
        with ThreadPoolExecutor(1) as thread:
            acting = thread.submit(method, self.run, *args)
            while not wait([acting], 0.005).done:
                if incident := self.run.held():
                    try:
                        self._cancel() if incident.kind == "cancel" else self.interface.kill(SIGNALS[incident.kind])
                    finally:
                        self.run.release(incident)
            return acting.result()

    def _cancel(self):
        self._cancelled = True
        assert self.interface.cancel(self.run) is True, "session: it could not be cancelled"

    def _check_answer(self, outcome, shown):
        given, stored = outcome.get("output"), shown["history"][0]["answer"]
        status = "cancelled" if self._cancelled else "done" if self.plan.ending == "answer" else "failed"
        assert shown["status"] == status, f"answer: the session is {shown['status']}, not {status}, after {outcome}"
        if status != "done":
            assert outcome["status"] != "done" and not stored, f"answer: a {status} turn gave {given or stored!r}"
            return
        if self.plan.form == "typed":
            assert given == {"text": self.plan.answer, "count": 1}, f"answer: {outcome}, and not {self.plan.answer!r}"
            stored = json.loads(stored) if isinstance(stored, str) else stored
        else:
            assert _bare(given or "") == _bare(self.plan.answer), f"answer: {outcome}, and not {self.plan.answer!r}"
        assert stored == given, f"answer: show gives {stored!r}, and not {given!r}"

    def _check_cost(self, what, cost, bill, is_knowable=False):
        if cost["total"] is None:
            assert self.plan.has(*LOSING) and not is_knowable, f"ledger: {what} has no total, though nothing was lost"
            assert Decimal(cost["known"]) <= bill, f"ledger: {what} says at least {cost['known']} of a bill of {bill}"
        else:
            assert Decimal(cost["total"]) == bill, f"ledger: {what} says {cost['total']}, and the bill is {bill}"


def _bare(text):
    """How the parts of an answer are joined is left open."""
    return "".join(text.split())
