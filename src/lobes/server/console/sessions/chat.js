// One session: its turns, what it is doing now, and the box to write in.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { cost, plural } from "../lib/format.js";
import { href, poll } from "../lib/page.js";
import { button, cause, empty, facts, notice, toast } from "../lib/parts.js";
import { isReadOnly } from "../lib/person.js";
import { composer } from "./composer.js";
import { follow } from "./live.js";
import { findCall, status, turn } from "./turn.js";

const TURNS_SHOWN = 30;
const UNDER_WAY = ["queued", "running", "interrupted"];
const NEAR_END_PX = 60;

export async function chat({ agent, scope, id }, { back, signal, changed }) {
  const which = { agent, scope, id };
  const heading = h("header.bar.wide");
  const turns = h("ol.turns");
  const earlier = button("Show earlier turns", showEarlier, ".earlier");
  const scroller = h("div.scroll", { tabindex: 0, role: "group", "aria-label": "Conversation" }, earlier, turns);
  const state = h("div");
  const writing = composer(
    href("sessions", which),
    () => which,
    () => refresh(true),
  );
  const below = h("footer.below", state, writing.element);
  const read = () => api.session(which).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
  let session = await read();
  let first = Math.max(0, (session?.history.length ?? 0) - TURNS_SHOWN);
  let atEnd = true;
  let drawn = []; // A turn that has not changed keeps its element, and so its open calls and selected text.
  let following = false;
  let asked = 0;

  async function refresh(toEnd = false) {
    const mine = ++asked;
    const now = await read().catch(() => session); // The next poll tries again.
    if (mine !== asked || signal.aborted) return;
    const news = JSON.stringify(now) !== JSON.stringify(session);
    session = now;
    atEnd ||= toEnd;
    if (news) update();
  }

  function update() {
    draw();
    changed();
    if (!following) watch();
  }

  async function watch() {
    if (!UNDER_WAY.includes(session?.status)) return;
    following = true;
    const live = drawn.at(-1);
    live.element.ariaBusy = "true";
    const hooks = { signal, stored: (call) => session && findCall(session.history.at(-1), call), reread: refresh };
    await follow(which, live.element.querySelector(".steps"), hooks).catch(() => {}); // The poll attaches again.
    following = false;
    live.source = null;
    await refresh();
    draw();
  }

  function draw() {
    below.hidden = !session;
    if (!session) return erased();
    const busy = UNDER_WAY.includes(session.status);
    const about = facts(h("b", agent), scope, id, !busy && cost(session.cost), session.model);
    fill(heading, back, about, status(session.status), busy && act("Stop", api.cancel));
    fill(state, advice());
    writing.hold(busy || session.status === "waiting");
    earlier.hidden = first === 0;
    drawn = session.history.map((data, at) => {
      if (at < first) return null;
      const isLast = data.number === session.turns;
      const [source, old] = [JSON.stringify([data, isLast]), drawn[at]];
      if (old && (old.source === source || (following && old.element.ariaBusy))) return old;
      return {
        source,
        element: turn(isLast && busy ? { ...data, cost: null } : data, which, isLast && data.status !== "cancelled"),
      };
    });
    fill(
      turns,
      drawn.map((one) => one?.element),
    );
  }

  function erased() {
    [drawn, first, earlier.hidden] = [[], 0, true];
    fill(heading, back, facts(h("b", agent), scope, id));
    fill(turns, h("li", empty("alert", "This session is not there", "It has been erased, or its address is wrong.")));
  }

  function advice() {
    if (session.status === "waiting") {
      const review = h("a.button.primary", { href: href("inbox", {}, ["call", agent, scope, id]) }, "Review");
      return notice("warn", h("span", `Waiting for a decision on ${plural(session.pending.length, "call")}.`), review);
    }
    if (!["failed", "stopped"].includes(session.status)) return null;
    const why = h("div", h("b", `The turn ${session.status}. `), cause(session.error));
    return notice(session.status === "failed" ? "bad" : "plain", why, act("Resume", api.resume, session.cursor));
  }

  function act(label, route, cursor) {
    if (isReadOnly()) return null;
    return button(label, () =>
      route(which, cursor).then(
        () => refresh(),
        (error) => toast(error.message),
      ),
    );
  }

  function showEarlier() {
    atEnd = false;
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    first = Math.max(0, first - TURNS_SHOWN);
    draw();
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
  }

  // It stays at the end of the conversation, unless the person has scrolled up from it.
  let top = 0;
  scroller.addEventListener("scroll", () => {
    const near = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX;
    [atEnd, top] = [near || (atEnd && scroller.scrollTop >= top), scroller.scrollTop];
  });
  const growth = new ResizeObserver(() => atEnd && (scroller.scrollTop = scroller.scrollHeight));
  for (const each of [turns, scroller]) growth.observe(each);
  turns.addEventListener("click", () => (atEnd &&= following)); // A call that is opened stays where it is.

  update();
  requestAnimationFrame(() => {
    if (matchMedia("(hover: hover)").matches && !document.activeElement.matches("input"))
      writing.element.querySelector("textarea").focus();
  });
  poll(signal, async () => {
    if (following) return;
    await refresh();
    if (!following) await watch();
  });
  return [heading, scroller, below];
}
