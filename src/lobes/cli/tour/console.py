"""`lobes demo --serve`: a made-up shop with some weeks of history, for every view of the console."""

import asyncio
import contextlib
import html
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from unittest import mock

import click

from ..._util.jsonio import Json
from ...agent import Agent
from ...errors import APIError, ApprovalRequired, ToolError
from ...loop import ledger
from ...panel import Calibrated, Panel, Reviewer
from ...store import Store, Tx
from ...testing import Call, Reply, Request, simulated
from ...tools import tool
from ...workers.roster import Roster
from ..common import remark
from ..serve import listener_on, run

R = TypeVar("R")

DAYS, ITEMS_A_DAY = 21, 16
DAY_MS = 86_400_000

HANDBOOK = "Follow the shop's handbook: be brief, check each fact, and say what you could not check. " * 220
"""Long enough for the prompt cache."""
ORDERS = {
    "1042": ("a walnut desk", 42900, "delivered on Tuesday, with a cracked top"),
    "1077": ("two desk lamps", 3800, "with the carrier, due tomorrow"),
    "1103": ("an office chair", 18950, "returned unopened last week"),
}
FAILING = "Here is the photo of my receipt."
CHATS = (
    ("dara", "ticket-201", ("Where is order 1077?", "Please refund order 1077, I no longer need it.")),
    ("imre", "ticket-204", ("What happened to order 1103?",)),
    ("imre", "ticket-205", ("Is order 9999 on its way?",)),
    ("noor", "ticket-207", ("Can you look at order 1042?", "Then I would like a refund for order 1042.")),
    ("dara", "ticket-209", (FAILING,)),
    ("imre", "ticket-210", ("List the orders, please.",)),
)
CUSTOMERS = ("Globex", "Initech", "Hooli", "Vandelay", "Stark Supplies", "Wayne Interiors", "Umbrella Offices")
REVIEWERS = {  # The chance of being right, the model, and the reasons to approve and to reject.
    "finance": (0.88, "claude/sonnet", "The margin stays above our floor.", "It takes the margin below our floor."),
    "risk": (0.84, "claude/sonnet", "They have always paid on time.", "Other customers would ask for the same."),
    "sales": (0.66, "claude/haiku", "It keeps a growing account.", "They would buy without it."),
}


@tool(read_only=True)
def look_up_order(order_id: str) -> str:
    """Say what an order holds and where it is."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    goods, cents, state = ORDERS[order_id]
    return f"Order {order_id} is for {goods} (${cents / 100:.2f}). It is {state}."


@tool(approval=lambda ctx, args: args["cents"] > 5000)
def refund(order_id: str, cents: int, reason: str) -> str:
    """Pay an order's price back."""
    return f"${cents / 100:.2f} for order {order_id} is on its way back."


class _Backdated(Store):
    """Writes as if it were some days ago."""

    days_ago = 0

    def today(self) -> str:
        return time.strftime("%Y-%m-%d", time.gmtime(time.time() - self.days_ago * 86_400))

    async def write(self, work: Callable[[Tx], R], *, shield: bool = False) -> R:
        def earlier(tx: Tx) -> R:
            now, tx.now = tx.now, tx.now - self.days_ago * DAY_MS
            try:
                return work(tx)
            finally:
                tx.now = now

        return await super().write(earlier, shield=shield)


def serve_example(port: int) -> None:
    with listener_on("127.0.0.1", port) as listener, simulated(record=False) as claude:
        remark("This runs on the simulator: the replies are scripted, no model is called and nothing is billed.")
        remark("Making up three weeks of history...")
        store, pace = _Backdated("demo.db"), 0.0  # The simulator keeps every store in a scratch folder.
        claude.reply(_vote, when=lambda request: "respond" in request.tools, times=None)
        claude.fail(400, "The attached file could not be read.", when=FAILING)
        claude.reply(lambda request: Reply(_chat(request), pace=pace, chunk=6), times=None)
        roster = _roster(store)
        with mock.patch.object(ledger, "today", store.today):  # Spend is dated when it is reserved, not when stored.
            asyncio.run(_make_history(roster, store))
        pace = 0.03
        with tempfile.TemporaryDirectory(prefix="lobes-demo-") as folder:
            run(roster, listener, drain=1, browse=lambda link: _browse(link, Path(folder, "console.html")))


def _browse(link: str, page: Path) -> None:
    """By way of a page in an owner-only folder: the link holds the token, and anyone can read a command line."""
    if sys.platform in ("darwin", "win32") or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">', encoding="utf-8")
        click.launch(str(page))


def _roster(store: Store) -> Roster:
    support = Agent(name="support", persona=HANDBOOK, tools=[look_up_order, refund], store=store)
    reviewers = [
        Reviewer(id, model, name=id.title(), system=f"You speak for {id}. {HANDBOOK}")
        for id, (_, model, *_reasons) in REVIEWERS.items()
    ]
    discounts = Panel(reviewers, name="discounts", store=store, strategy=Calibrated(max_error=0.1, seed=2))
    return Roster(store, [support], [discounts])


async def _make_history(roster: Roster, store: _Backdated) -> None:
    panel, number = roster.panel("discounts"), 1000
    for store.days_ago in reversed(range(DAYS)):
        weekend = time.gmtime(time.time() - store.days_ago * 86_400).tm_wday > 4 and store.days_ago
        count = ITEMS_A_DAY // 2 if weekend else ITEMS_A_DAY + random.Random(store.days_ago).randint(0, 8)
        items = [_item(number := number + 1) for _ in range(count)]
        for decision in [it async for it in panel.map(items)]:
            if not decision.automatic and store.days_ago > 3:
                await panel.resolve(decision.id, _right_position(decision.id), by="demo")
    while len(await panel.queue()) < 6:
        await panel.process(_item(number := number + 1))
    for scope, session, prompts in CHATS:
        for prompt in prompts:
            with contextlib.suppress(ApprovalRequired, APIError):
                await roster.agent("support").run(prompt, session=session, scope=scope)


def _right_position(id: str) -> str:
    return "approve" if random.Random(id).random() < 0.6 else "reject"


def _item(number: int) -> Json:
    id, luck = f"quote-{number}", random.Random(number)
    percent = luck.choice((5, 10, 12, 15, 20) if _right_position(id) == "approve" else (15, 20, 25, 30, 40))
    return {
        "id": id,
        "category": (category := luck.choice(("renewal", "new business"))),
        "title": f"{percent}% discount: {luck.choice(CUSTOMERS)}, {category}",
        "order_value": f"${luck.randrange(4, 90) * 500:,}",
        "margin_after": f"{luck.randint(36, 44) - percent}%",
        "account": {"years": luck.randint(1, 9) if category == "renewal" else 0, "late_payments": luck.randint(0, 2)},
    }


def _vote(request: Request) -> Call:
    reviewer = next(id for id in REVIEWERS if f"You speak for {id}." in request.system)
    skill, _, *reasons = REVIEWERS[reviewer]
    id = found[0] if (found := re.search(r"quote-\d+", request.prompt)) else request.prompt
    luck = random.Random(f"{reviewer} {id}")
    right = luck.random() < skill
    approves = (_right_position(id) == "approve") == right
    position, reason = ("approve", reasons[0]) if approves else ("reject", reasons[1])
    confidence = luck.uniform(0.7, 0.97) if right else luck.uniform(0.55, 0.85)
    return Call("respond", explanation=reason, position=position, confidence=round(confidence, 2))


def _chat(request: Request) -> object:
    if request.results:
        return f"{request.prompt} Is there anything else that I can do for you?"
    if not (found := re.search(r"\b\d{4}\b", request.prompt)):
        rows = "".join(f"| {id} | {goods} | ${cents / 100:.2f} |\n" for id, (goods, cents, _) in ORDERS.items())
        table = f"| Order | Goods | Price |\n|---|---|--:|\n{rows}"
        return f"My replies are **scripted**. Ask me where one of these is, or for a refund.\n\n{table}"
    if "refund" in request.prompt.lower() and found[0] in ORDERS:
        asked = Call(refund, order_id=found[0], cents=ORDERS[found[0]][1], reason="The customer asked for it.")
        return ["I will put that refund through.", asked]
    return ["Let me look that up.", Call(look_up_order, order_id=found[0])]
