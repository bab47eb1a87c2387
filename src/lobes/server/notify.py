"""`Notifier`: posts the outbox to a webhook, signed as Standard Webhooks are and worded for Slack."""

import asyncio
import base64
import hashlib
import hmac
import html
import logging
import time
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

import httpx2

from .._util.jsonio import Json, encode
from ..errors import ConfigError, NotFoundError
from ..panel.items import abridged
from ..store import Store, Tx, outbox, tokens
from ..store.outbox import Notification
from ..workers.roster import Roster

logger = logging.getLogger("lobes")

LOOK_SECONDS = 1
WATCH_SECONDS = 60 * 60
POST_SECONDS = 10
MAX_PAUSE_SECONDS = 10 * 60
BROWSER_SECONDS = 60
"""A browser gives an external call's result at once, so nobody is told of one until it has waited this long."""
PAGE = 50
MAX_CONTENT_CHARS = 500


def check_url(url: str, what: str) -> str:
    """A webhook's address is a secret, so it is not quoted."""
    try:
        is_fit = urlsplit(url).scheme in ("http", "https") and bool(httpx2.URL(url).host)
    except (ValueError, httpx2.InvalidURL):
        is_fit = False
    if not is_fit:
        raise ConfigError(f"{what} takes an address that begins with https:// or http://")
    return url


async def signing_secret(store: Store) -> str:
    """What a receiver checks signatures with."""
    return "whsec_" + base64.b64encode(await _key(store)).decode()


async def _key(store: Store) -> bytes:
    return (await store.write(lambda tx: tokens.make_key(tx, "notifications"))).encode()


@dataclass
class Notifier:
    roster: Roster
    url: str
    console: str
    """Where links lead."""
    with_content: bool = False

    async def watch(self) -> None:
        await self.roster.store.write(lambda tx: outbox.watch(tx, self.roster.agents, self.roster.panels))
        self._key, self._watched = await _key(self.roster.store), time.monotonic()

    async def keep_sending(self) -> None:
        """Until cancelled. `watch` comes first."""
        async with httpx2.AsyncClient(timeout=POST_SECONDS) as client:
            while True:
                try:
                    if time.monotonic() - self._watched > WATCH_SECONDS:
                        await self.watch()
                    if await self._send_due(client):
                        continue
                except Exception as error:
                    logger.error("cannot send notifications: %r", error)
                await asyncio.sleep(LOOK_SECONDS)

    async def _send_due(self, client: httpx2.AsyncClient) -> bool:
        """Whether more may be due at once."""
        store, agents, panels = self.roster.store, self.roster.agents, self.roster.panels

        def add_items(tx: Tx) -> None:
            for panel in grown:
                outbox.add_items(tx, panel)

        if grown := await store.read(lambda tx: [it for it in sorted(panels) if outbox.has_new_items(tx, it)]):
            await store.write(add_items)
        for it in (due := await store.read(lambda tx: outbox.due(tx, agents, panels, PAGE))):
            if not await self._send(client, it):
                return False  # The receiver is in trouble, so it gets one attempt for each look.
        return len(due) == PAGE

    async def _send(self, client: httpx2.AsyncClient, it: Notification) -> bool:
        store, pause, is_well = self.roster.store, None, True
        if not await store.write(lambda tx: outbox.take(tx, it, 1.5 * POST_SECONDS)):
            return True
        message = await self._message(it)
        if message and message.get("external") and not it.attempts:
            pause = BROWSER_SECONDS
        elif message and (failure := await self._post(client, it, encode(message))):
            pause, is_well = min(2 ** min(it.attempts, 20), MAX_PAUSE_SECONDS), False
            logger.warning("a notification was not taken (%s), and is sent again in %d s", failure, pause)
        await store.write(lambda tx: outbox.delete(tx, it) if pause is None else outbox.put_off(tx, it, pause))
        return is_well

    async def _post(self, client: httpx2.AsyncClient, it: Notification, body: bytes) -> str | None:
        """What went wrong, if anything did."""
        id, now = f"msg_{it.created}_{it.id}", str(int(time.time()))
        signature = base64.b64encode(hmac.digest(self._key, f"{id}.{now}.".encode() + body, hashlib.sha256)).decode()
        headers = {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
        headers["content-type"] = "application/json"
        try:
            async with (
                asyncio.timeout(POST_SECONDS),
                client.stream("POST", self.url, content=body, headers=headers) as got,
            ):
                return None if got.is_success else f"status {got.status_code}"
        except (httpx2.HTTPError, TimeoutError) as error:
            return type(error).__name__

    async def _message(self, it: Notification) -> Json | None:
        """`None` if there is no longer anything to tell."""
        try:
            return await (self._of_item(it) if it.event == "item" else self._of_session(it))
        except NotFoundError:
            return None

    async def _of_item(self, it: Notification) -> Json | None:
        """Never a vote or a reason, so that an audit looks like any other item."""
        if (decision := await self.roster.panel(it.owner).get(it.name)).status != "escalated":
            return None
        text, link = f"An item waits for a ruling in {it.owner}.", self._link("item", it.owner, it.name)
        return self._worded("item.waiting", text, link, encode(abridged(decision.item)).decode()) | {"panel": it.owner}

    async def _of_session(self, it: Notification) -> Json | None:
        session = await self.roster.agent(it.owner).session(it.name, scope=it.scope or None)
        link, about = self._link("call", it.owner, it.scope, it.name), {"agent": it.owner}
        if it.event == "failed":
            return self._worded("turn.failed", f"A turn of {it.owner} has failed.", link, session.error or "") | about
        if not session.pending:
            return None
        external = all(call.external for call in session.pending)
        text = f"A call of {it.owner} waits for {'its result' if external else 'approval'}."
        calls = "\n".join(f"{call.name} {encode(call.args).decode()}" for call in session.pending)
        return self._worded("call.waiting", text, link, calls) | about | {"external": external}

    def _link(self, *parts: str) -> str:
        """A bare dash stands for no scope."""
        path = "/".join({"": "-", "-": "%2D"}.get(part) or quote(part, safe="") for part in parts)
        return f"{self.console.rstrip('/')}/#/inbox/{path}"

    def _worded(self, type: str, text: str, link: str, content: str) -> Json:
        """Slack reads `text`, in which only &, < and > can make a mention or a link with other words."""
        shown = f"{html.escape(text, quote=False)} <{link}|Open it>"
        if self.with_content and content:
            shown += f"\n```{html.escape(content[:MAX_CONTENT_CHARS].replace('`', chr(39)), quote=False)}```"
        return {"text": shown, "type": type, "link": link, "unfurl_links": False, "unfurl_media": False}
