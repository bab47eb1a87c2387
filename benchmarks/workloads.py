"""Everyday uses of a model, each as the messages that a program sends and the time between them."""

import random
import re
from typing import NamedTuple

from lobes.testing import Call

MINUTE, HOUR = 60, 3600
ANSWER = "That is my answer, in about a hundred tokens. " * 9


class Step(NamedTuple):
    """One message. Steps with the same `chat` share a history, and with none each stands alone."""

    gap: float
    """The seconds that pass before it."""
    prompt: str
    system: str = ""
    document: str = ""
    chat: str | None = None
    wait: float = 0
    """How long a person takes to approve the refund that it asks for."""


class Workload(NamedTuple):
    kind: str
    """How a program would do it: "ask", "gather", "map", "chat", "tools", "approvals", "panel" or "team"."""
    steps: list[Step]


def text(name, tokens):
    line = f"This is a line of the text called {name}, of no interest.\n"
    return (line * (tokens * 4 // len(line) + 1))[: tokens * 4]


SYSTEM = text("instructions", 5_000)
REVIEWERS = {name: text(name, 4_000) for name in ("risk", "finance", "legal")}
RESEARCHER = text("research rules", 4_000)


def message(number, tokens=60):
    return f"Message {number}. {text('a message', tokens)}"


def chat(gaps):
    return Workload("chat", [Step(gap, message(n), SYSTEM, chat="one") for n, gap in enumerate(gaps)])


def questions(kind, documents):
    return Workload(kind, [Step(20, message(n, 20), document=text(it, 20_000)) for n, it in enumerate(documents)])


def listed():
    """Each workload by its name."""
    draw, twenty = random.Random(0), range(20)
    irregular = [draw.lognormvariate(5.5, 1.5) for _ in range(30)]  # Half are under four minutes.
    clocked = [Step(MINUTE, message(n), f"It is 10:{n:02}.\n{SYSTEM}", chat=str(n)) for n in twenty]
    short = [Step(20 if n % 2 else 15 * MINUTE, message(n), SYSTEM, chat=str(n // 2)) for n in range(40)]
    tenants = [Step(40, message(n), text(f"tenant {draw.randrange(12)}", 4_000)) for n in range(60)]
    retrieved = [Step(draw.expovariate(1 / 100), message(n), SYSTEM, text(f"passages {n}", 3_000)) for n in range(40)]
    refunds = [Step(MINUTE, f"Refund order {n}.", SYSTEM, chat="one", wait=20 * MINUTE) for n in range(10)]
    return {
        "A tool loop of 40 steps": Workload("tools", [Step(0, "Read 40 pages.", SYSTEM, chat="one")]),
        "A brisk chat": chat([30] * 20),
        "A chat with ten minutes between messages": chat([10 * MINUTE] * 20),
        "A chat with two hours between messages": chat([2 * HOUR] * 20),
        "A chat with irregular gaps": chat(irregular),
        "Each call with its own document": questions("ask", [f"letter {n}" for n in twenty]),
        "Twenty questions on one document, one by one": questions("ask", ["contract"] * 20),
        "Twenty questions on one document, mapped": questions("map", ["contract"] * 20),
        "Six documents, asked about in turn": questions("ask", [f"report {n % 6}" for n in range(30)]),
        "Shared briefs, with passages retrieved for each question": Workload("ask", retrieved),
        "Twelve tenants, each with its own briefs": Workload("ask", tenants),
        "Twenty calls at once, with the same briefs": Workload("gather", [Step(0, message(n), SYSTEM) for n in twenty]),
        "Long briefs, asked every twelve minutes": Workload(
            "ask", [Step(12 * MINUTE, message(n), SYSTEM) for n in twenty]
        ),
        "Approvals that wait twenty minutes": Workload("approvals", refunds),
        "Short sessions of one agent, a quarter of an hour apart": Workload("chat", short),
        "A clock in the system prompt": Workload("chat", clocked),
        "A panel of three, with an item every ten minutes": Workload(
            "panel", [Step(10 * MINUTE, message(n, 200)) for n in twenty]
        ),
        "A team, with a task every ten minutes": Workload(
            "team", [Step(10 * MINUTE, f"Delegate task {n}.", SYSTEM, chat="one") for n in range(10)]
        ),
    }


def drawn(seed):
    """A random workload of 20 to 40 messages. Its kind, its sizes and how its gaps are spread are drawn too."""
    draw = random.Random(seed)
    kind, scale = draw.choice(["ask", "ask", "map", "chat", "chat", "tools", "approvals"]), 10 ** draw.uniform(1, 4)
    count, system = draw.randint(20, 40), text("rules", draw.choice([0, 300, 2_000, 8_000]))
    gap = draw.choice(
        [
            lambda _: scale * draw.uniform(0.8, 1.2),
            lambda _: draw.expovariate(1 / scale),
            lambda _: scale * draw.lognormvariate(0, 1.5),
            lambda _: scale / 3 * draw.paretovariate(1.2),
            lambda _: draw.uniform(2, 30) if draw.random() < 0.8 else scale * 3,  # Bursts.
            lambda _: draw.choice([15, 12 * MINUTE, 3 * HOUR]),
            lambda number: 15 if number < count / 2 else scale,  # A change of habit.
        ]
    )
    others, one_off = draw.choice([1, 1, 3, 8]), draw.choice([0, 0, 0.3, 0.7, 1])
    document, length = draw.choice([0, 0, 3_000, 12_000]), draw.choice([20, 200, 800])
    steps, begun = [], set()
    for number in range(count):
        subject = f"one-off {number}" if draw.random() < one_off else str(draw.randrange(others))
        prompt = message(number, length)
        if kind == "tools":
            prompt = f"Read {draw.randint(1, 3)} pages. {prompt}"
        elif kind == "approvals" and draw.random() < 0.5:
            prompt = f"Refund order {number}."
        chat = None if kind in ("ask", "map") else subject
        attached = text(subject, document) if chat not in begun else ""
        begun |= {chat} - {None}
        steps.append(Step(gap(number), prompt, system, attached, chat, gap(number)))
    return Workload(kind, steps)


def reply(request):
    """What the simulated model does. It reads all that it needs from the request."""
    if "respond" in request.declared:
        return Call("respond", explanation=ANSWER, position="approve", confidence=0.9)
    asked = next(
        block["text"]
        for block in reversed(request.blocks)
        if block["type"] == "text" and block["text"].startswith(("Read ", "Refund ", "Delegate ", "Message "))
    )
    if pages := re.match(r"Read (\d+) pages", asked):
        read = int(page[1]) if (page := re.search(r"Line of page (\d+)", str(request.results))) else 0
        return Call("read_page", number=read + 1) if read < int(pages[1]) else ANSWER
    if request.results or asked.startswith("Message "):
        return ANSWER
    return (
        Call("refund", order=asked)
        if asked.startswith("Refund ")
        else Call("research", prompt=f"Read 3 pages. {asked}")
    )
