// One session: its turns, what it is doing now, and the box to write in.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { cost, plural } from "../lib/format.js";
import { href, poll } from "../lib/page.js";
import { button, facts, notice, toast } from "../lib/parts.js";
import { composer } from "./composer.js";
import { follow } from "./live.js";
import { status, turn } from "./turn.js";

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
    () => which,
    () => refresh(true),
  );
  let session = await api.session(which);
  let first = Math.max(0, session.history.length - TURNS_SHOWN);
  let drawn = []; // A turn that has not changed keeps its element, and so its open calls and selected text.
  let following = false;
  let asked = 0;

  async function refresh(toEnd = false) {
    const mine = ++asked;
    const now = await api.session(which).catch(() => null); // The next poll tries again.
    if (!now || mine !== asked || signal.aborted) return;
    const news = JSON.stringify(now) !== JSON.stringify(session);
    session = now;
    if (news) update(toEnd);
  }

  function update(toEnd) {
    keepingEnd(draw, toEnd);
    changed();
    if (!following) watch();
  }

  async function watch() {
    if (!UNDER_WAY.includes(session.status)) return;
    following = true;
    const live = drawn.at(-1);
    live.element.ariaBusy = "true";
    const hooks = { signal, changing: keepingEnd, begun: refresh };
    await follow(which, live.element.querySelector(".steps"), hooks).catch(() => {}); // The poll attaches again.
    following = false;
    live.source = null;
    await refresh();
    keepingEnd(draw);
  }

  function draw() {
    const busy = UNDER_WAY.includes(session.status);
    const about = facts(h("b", agent), !busy && cost(session.cost), id, scope, session.model);
    fill(heading, back, about, status(session.status), busy && act("Stop", api.cancel));
    fill(state, advice());
    writing.hold(busy || session.status === "waiting");
    earlier.hidden = first === 0;
    drawn = session.history.map((data, at) => {
      if (at < first) return null;
      const [source, old] = [JSON.stringify(data), drawn[at]];
      if (old && (old.source === source || (following && old.element.ariaBusy))) return old;
      return { source, element: turn(busy && data.number === session.turns ? { ...data, cost: null } : data) };
    });
    fill(
      turns,
      drawn.map((one) => one?.element),
    );
  }

  function advice() {
    if (session.status === "waiting") {
      const review = h(
        "a.button.primary",
        { href: href("inbox", { ...which, call: session.pending[0]?.id }) },
        "Review",
      );
      return notice("warn", h("span", `Waiting for approval of ${plural(session.pending.length, "call")}.`), review);
    }
    if (!["failed", "stopped"].includes(session.status)) return null;
    const why = h("span", h("b", `The turn ${session.status}. `), session.error);
    return notice(session.status === "failed" ? "bad" : "plain", why, act("Resume", api.resume));
  }

  function act(label, route) {
    return button(label, () =>
      route(which).then(
        () => refresh(),
        (error) => toast(error.message),
      ),
    );
  }

  function showEarlier() {
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    first = Math.max(0, first - TURNS_SHOWN);
    draw();
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
  }

  /** Stays at the end of the conversation, unless the person has scrolled away from it. */
  function keepingEnd(change, always = false) {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX;
    change();
    if (atEnd || always) scroller.scrollTop = scroller.scrollHeight;
  }

  update();
  requestAnimationFrame(() => {
    scroller.scrollTop = scroller.scrollHeight;
    if (matchMedia("(hover: hover)").matches) writing.element.querySelector("textarea").focus();
  });
  poll(signal, async () => {
    if (following) return;
    await refresh();
    if (!following) await watch();
  });
  return [heading, scroller, h("footer.below", state, writing.element)];
}
