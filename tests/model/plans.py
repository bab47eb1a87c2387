"""What a turn holds, drawn from a seed, and how it must end. Nothing here knows lobes.

A plan is a tree: a call of a tool that asks Claude in its turn has a plan of its own, and so has a child agent.
"""

import itertools
import random
from dataclasses import dataclass, replace

WRITING = ("pay", "refund", "publish", "charge")
FAILING = ("decline", "charge")
NESTING = ("research", "publish")
TOOLS = ("look", "research", "pay", "refund", "refund", "publish", "decline", "charge")
AGENTS = ("helper", "junior")
"""Each is a child of the one before."""

PASSING = ("overloaded", "limited", "dropped", "broken")
"""Faults that a retry gets past."""
LASTING = ("outage", "revoked")
"""Faults that may fail the turn, after which it is resumed."""
STOPPING = ("kill", "cancel")
CTRL_C = "interrupt"
CHECK = 0
"""The number of the task that the check asks."""


@dataclass(frozen=True)
class Use:
    tool: str
    n: int
    approved: bool = True
    child: "Plan | None" = None


@dataclass(frozen=True)
class Step:
    """One reply. `kind` is calls, pause, draft (which is asked for again) or end."""

    kind: str
    n: int
    uses: tuple[Use, ...] = ()


@dataclass(frozen=True)
class Incident:
    """`site` is "reply N", "tool N" or "approval N"."""

    kind: str
    site: str


@dataclass(frozen=True)
class Plan:
    n: int
    steps: tuple[Step, ...]
    form: str = "text"
    """text, typed (by a JSON Schema) or checked."""
    ending: str = "answer"
    """answer, rejected, refused or cut."""
    insists: bool = False
    """Whether the model repeats each call that failed, once."""
    reuses_ids: bool = False
    """Whether each reply numbers its calls from 0, as some gateways do."""
    repeats_decisions: bool = False
    decides_singly: bool = False
    check: "Plan | None" = None
    incidents: tuple[Incident, ...] = ()

    def __str__(self):
        steps = (" ".join([f"{it.kind} {it.n}", *(f"{use.tool}({use.n})" for use in it.uses)]) for it in self.steps)
        incidents = (f"{it.kind} at {it.site}" for it in self.incidents)
        children = (f"({replace(use.child, incidents=())})" for use in self.uses if use.tool in AGENTS)
        return "; ".join([self.form, *steps, self.ending, *incidents, *children])

    @property
    def uses(self):
        return [use for step in self.steps for use in step.uses]

    @property
    def team_uses(self):
        """Its own, and its child agents'."""
        return [it for use in self.uses for it in (use, *(use.child.team_uses if use.tool in AGENTS else ()))]

    def tree(self):
        yield self
        for child in filter(None, (self.check, *(use.child for use in self.uses))):
            yield from child.tree()

    def sites(self, use):
        """Where the turn can be while `use` runs."""
        if use.tool == "decline" or not use.approved:
            return []
        nested = [f"reply {step.n}" for plan in use.child.tree() for step in plan.steps] if use.child else []
        return [f"tool {use.n}", *nested]

    def has(self, *kinds):
        return any(it.kind in kinds for it in self.incidents)

    def cuts_off(self, use):
        """Whether a kill leaves the outcome of a writing call unknown."""
        return use.tool in WRITING and any(Incident("kill", site) in self.incidents for site in self.sites(use))

    @property
    def writes(self):
        return sorted(use.n for use in self.team_uses if use.tool in WRITING and use.approved)

    @property
    def answer(self):
        """The words of the pauses that lead into the last reply, and then what the model heard from each call."""
        paused = itertools.takewhile(lambda step: step.kind == "pause", reversed(self.steps[:-1]))
        heard = [
            use.child.answer if use.tool in AGENTS else f"ok {use.n} {use.child.answer if use.child else ''}".strip()
            for use in self.uses
            if use.approved and use.tool not in FAILING and not self.cuts_off(use)
        ]
        return "".join(self.words(step) for step in reversed(list(paused))) + self.conclusion(heard)

    def words(self, step):
        return "" if self.form == "typed" else f"Part {step.n}."

    def conclusion(self, heard):
        return f"Answer {self.n}: [{', '.join(heard)}]."


def leaf(n):
    return Plan(n, (Step("end", n),))


def draw(seed, forms=("text", "text", "typed", "checked")):
    dice, numbers = random.Random(seed), itertools.count(CHECK + 1)

    def use():
        tool, n = dice.choice(TOOLS), next(numbers)
        return Use(tool, n, tool != "refund" or dice.random() < 0.7, leaf(n) if tool in NESTING else None)

    def step(kind):
        return Step(kind, next(numbers), tuple(use() for _ in range(dice.randint(1, 3) if kind == "calls" else 0)))

    form = dice.choice(forms)
    kinds = dice.choices(("calls", "pause"), (3, 1), k=dice.randint(0, 3))
    if form != "text" and dice.random() < 0.6:
        kinds.insert(dice.randint(0, len(kinds)), "draft")
    kinds += ["pause"] * dice.choice((0, 0, 1, 2))
    plan = Plan(
        next(numbers),
        tuple(map(step, [*kinds, "end"])),
        form,
        dice.choices(("answer", "refused", "cut", "rejected"), (12, 1, 1, 3 * (form != "text")))[0],
        insists=dice.random() < 0.7,
        repeats_decisions=dice.random() < 0.5,
        decides_singly=dice.random() < 0.5,
        check=leaf(CHECK) if form == "checked" and dice.random() < 0.6 else None,
    )
    plan = replace(plan, incidents=tuple(_incidents(plan, dice)), reuses_ids=dice.random() < 0.3)
    own_replies = [Incident("kill", f"reply {it.n}") for it in plan.steps if dice.random() < 0.4]
    gentler = (replace(it, kind=CTRL_C) if it in own_replies else it for it in plan.incidents)
    return replace(plan, incidents=tuple(gentler))


def draw_team(seed, **choices):
    """A plan whose calls are in part handed down, through one child agent or two, with what befalls them."""
    dice, numbers = random.Random(-seed), itertools.count(500)
    plan = next(it for it in (draw(1000 * seed + n, **choices) for n in itertools.count()) if it.uses)
    if not plan.has("cancel"):  # Step 500 is the first child's answer, and step 502 the second's.
        ends = [Incident(dice.choice(("kill", *LASTING)), f"reply {n}") for n in (500, 502) if dice.random() < 0.4]
        plan = replace(plan, incidents=(*plan.incidents, *ends))

    def hand_down(plan, agents):
        if not agents:
            return plan
        start = dice.choice([at for at, step in enumerate(plan.steps) if step.uses])
        stop = start + dice.randint(1, len(list(itertools.takewhile(lambda it: it.uses, plan.steps[start:]))))
        n, asking = next(numbers), next(numbers)
        steps = (*plan.steps[start:stop], Step("end", n))
        child = hand_down(replace(plan, n=n, steps=steps, form="text", ending="answer", check=None), agents[1:])
        handing = Step("calls", asking, (Use(agents[0], n, child=child),))
        return replace(plan, steps=(*plan.steps[:start], handing, *plan.steps[stop:]))

    return hand_down(plan, AGENTS[: 2 if any(it.site == "reply 502" for it in plan.incidents) else dice.randint(1, 2)])


def _incidents(plan, dice):
    """At most one in a step, since its calls may run side by side, and none after a cancel."""
    chosen = dice.sample(plan.steps, min(len(plan.steps), dice.choice((0, 1, 1, 2, 2))))
    is_checked_last = plan.check and plan.ending == "answer" and all(step.kind != "draft" for step in plan.steps)
    for step in sorted(chosen, key=plan.steps.index):
        sites = [site for use in step.uses for site in plan.sites(use)] * 2 + [f"reply {step.n}"]
        sites += [f"approval {use.n}" for use in step.uses if use.tool == "refund"][:1]
        if is_checked_last and step.kind == "end":
            sites.append(f"reply {CHECK}")
        site = dice.choice(sites)
        if site.startswith("approval"):
            kinds = ("cancel",)
        elif site.startswith("tool"):
            kinds = ("kill", *STOPPING)
        else:  # A lasting fault inside a tool or a check is that code's own error.
            kinds = ("kill", *STOPPING, *PASSING, *(LASTING if site == f"reply {step.n}" else ()))
        yield (incident := Incident(dice.choice(kinds), site))
        if incident.kind == "cancel":
            return
