"""Whatever is done to a session, in whatever order, its guarantees hold."""

import asyncio
import contextlib
import itertools
import os
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import lobes
from lobes.store import claims
from lobes.testing import Call, Failure, Reply

MODELS = ["claude-opus-5-5", "claude-opus-5-6", "claude-sonnet-5", "claude-haiku-5-5", "claude-haiku-4-5"]
TOOLS = ["look", "pay", "refund", "hang"]

calls = st.lists(st.sampled_from([*TOOLS, "again", "remember", "recall"]), min_size=1, max_size=3)
scripts = st.lists(calls | calls | st.sampled_from(["fail", "refuse", "cut", "silence"]), max_size=3)
endings = st.sampled_from(["cancel", "stop"])


class Life(RuleBasedStateMachine):
    def __init__(self, claude, store, runner):
        super().__init__()
        self.claude, self.store, self.wait = claude, store, runner.run
        self.where = {"session": "s", "scope": os.urandom(8).hex()}
        self.model, self.tools, self.persona, self.compact_at = MODELS[0], set(TOOLS), "A", None
        self.numbers, self.script, self.log = itertools.count(), [], ()
        self.starts, self.approved, self.unknown, self.hung = Counter(), set(), set(), 0
        self.faults = []
        claude.model = self.next_reply

    def next_reply(self, request):
        if "your summary of it" in request.prompt:
            return "A summary."
        if {*request.tools} != self.tools | {"remember", "recall", "forget"}:
            self.faults.append(f"offered {[*request.tools]}")
        step = self.script.pop(0) if self.script else "Done"
        odd = {
            "fail": Failure(401),
            "refuse": Reply("", stop_reason="refusal"),
            "cut": Reply(Call("pay", n=-1), stop_reason="max_tokens"),
            "silence": Reply(content=[]),
        }
        return odd.get(step, step) if isinstance(step, str) else [self.call(name) for name in step]

    def call(self, name):
        if name == "again":
            return Call("hang", n=self.hung)
        n = next(self.numbers) + 1
        return Call(name, **{"remember": {"fact": f"Note {n}"}, "recall": {}}.get(name, {"n": n}))

    def tool(self, name):
        async def run(ctx: lobes.Context[asyncio.Event], n: int) -> str:
            if name != "look":
                self.starts[ctx.call_id] += 1
            if n < 0 or name not in self.tools:
                self.faults.append(f"{name} ran")
            if (name == "refund" or (name == "hang" and n in self.unknown)) and ctx.call_id not in self.approved:
                self.faults.append(f"{name} ran unapproved")
            if name == "hang":
                self.hung = n
                self.unknown.add(n)
                ctx.deps.set()
                await asyncio.Event().wait()
            return "ok"

        return lobes.tool(run, name=name, read_only=name == "look", approval=name == "refund")

    @property
    def agent(self):
        tools = [self.tool(name) for name in self.tools]
        options = {"persona": self.persona, "memory": True, "store": self.store, "compact_at": self.compact_at}
        return lobes.Agent(self.model, tools=tools, **options)

    def pending(self):
        return self.wait(lobes.Agent(store=self.store).pending(**self.where)) if self.log else []

    async def drive(self, start, script, ending):
        self.script, hanging = list(script), asyncio.Event()
        task, hung = (
            asyncio.create_task(start(self.agent, deps=hanging, **self.where)),
            asyncio.create_task(hanging.wait()),
        )
        await asyncio.wait([task, hung], return_when=asyncio.FIRST_COMPLETED)
        hung.cancel()
        if hanging.is_set():
            assert await self.agent.cancel(**self.where) if ending == "cancel" else task.cancel()
        expected = lobes.ApprovalRequired, lobes.RefusedError, lobes.TruncatedError, lobes.LimitError, lobes.APIError
        interrupted = (asyncio.CancelledError, lobes.SessionBusyError) if hanging.is_set() else ()
        with contextlib.suppress(*expected, *interrupted):
            assert (await task).output in ("Done", "")

    @rule(script=scripts, ending=endings)
    def run(self, script, ending):
        self.wait(self.drive(lambda agent, **where: agent.run("Go", **where), script, ending))

    @precondition(lambda self: self.log)
    @rule(script=scripts, ending=endings)
    def resume(self, script, ending):
        if self.wait(self.agent.session(**self.where)).status != "cancelled":
            self.wait(self.drive(lobes.Agent.resume, script, ending))

    @precondition(lambda self: self.log)
    @rule()
    def cancel(self):
        self.wait(self.agent.cancel(**self.where))
        assert not self.pending()

    @precondition(pending)
    @rule(approves=st.booleans(), which=st.sampled_from([slice(None), slice(1), slice(-1, None)]))
    def approve_or_deny(self, approves, which):
        ids = [call.id for call in self.pending()[which]]
        self.approved.update(ids if approves else ())
        self.wait(self.agent.decide(**self.where, **{"approve" if approves else "deny": ids}))

    @rule(deletes=st.booleans())
    def remember(self, deletes):
        memory, scope = self.agent.memory, self.where["scope"]
        if deletes and (facts := self.wait(memory.list(scope=scope))):
            self.wait(memory.delete(facts[-1].id, scope=scope))
        else:
            self.wait(memory.add(f"Fact {next(self.numbers)}", scope=scope))

    @rule(toggled=st.sampled_from(TOOLS), persona=st.sampled_from("AB"))
    def change_tools_and_persona(self, toggled, persona):
        self.tools, self.persona = self.tools ^ {toggled}, persona

    @rule(model=st.sampled_from(MODELS))
    def switch_model(self, model):
        self.model = model

    @rule()
    def compact_before_each_request_or_stop(self):
        self.compact_at = None if self.compact_at else 1

    @invariant()
    def the_log_only_grows(self):
        before = self.log
        with contextlib.suppress(lobes.NotFoundError):
            self.log = self.wait(lobes.Agent(store=self.store).episode(**self.where)).log
        assert self.log[: len(before)] == before

    @invariant()
    def no_call_starts_twice_and_no_request_is_refused(self):
        assert set(self.starts.values()) <= {1} and not self.faults
        rejected, self.claude.rejected[:] = self.claude.rejected[:], []
        assert [request.error for request in rejected] == []


@pytest.mark.timeout(900)
@pytest.mark.parametrize("lives", [12, pytest.param(300, marks=pytest.mark.slow)])
def test_any_order_of_events(claude, store, monkeypatch, lives):
    monkeypatch.setattr(claims, "BEAT_SECONDS", 0.02)
    claude.record = False
    claude.reply(lambda request: claude.model(request), times=None)
    with asyncio.Runner() as runner:
        limits = settings(max_examples=lives, stateful_step_count=30)
        run_state_machine_as_test(lambda: Life(claude, store, runner), settings=limits)
