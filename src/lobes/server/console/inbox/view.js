// What waits for a person. The list refreshes by itself; the open entry changes only by the person's own act.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, count } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { href, onKey, poll } from "../lib/page.js";
import { backButton, button, empty, facts, refill, toast } from "../lib/parts.js";
import { callEntry } from "./call.js";
import { decisionForm } from "./form.js";
import { itemEntry } from "./item.js";

const MOVES = { j: 1, k: -1 };
const HINTS = { move: ["j", "k"], choose: ["1", "2"], note: ["n"] };
const UNREAD_MS = 500; // Keys that come sooner than this after the list moved on were meant for the entry before.

export async function inboxView({ params, signal }) {
  const list = h("div.scroll");
  const detail = h("section.pane", { "aria-label": "Open entry" });
  const hints = h(
    "p.hints",
    Object.entries(HINTS).map(([does, keys]) =>
      h(
        "span",
        keys.map((key) => h("kbd", key)),
        does,
      ),
    ),
  );
  const split = h("div.split", h("section.pane", h("header.bar", h("h1", "Inbox")), list, hints), detail);
  const decided = new Set(); // A refresh that was under way may still list them.
  let groups = [];
  let depth = 1;
  let open = null;
  let deafUntil = 0;

  const pending = (group) => group.entries.filter((entry) => !decided.has(entry.key));
  const entries = () => groups.flatMap(pending);
  const place = () => entries().findIndex((entry) => entry.key === open?.entry.key);

  async function refresh() {
    groups = await read(depth);
    draw();
    if (!open) return idle();
    if (place() >= 0) return;
    const { entry, form } = open;
    const why = await settled(entry);
    if (why) form.close(why);
  }

  function draw() {
    refill(list, groups.filter((group) => pending(group).length).map(section));
    if (!entries().length) fill(list, nothingWaits());
    split.classList.toggle("vacant", !entries().length && !open);
  }

  function section(group) {
    const more = button("Show more", () => deepen().catch((error) => toast(error.message)));
    more.dataset.key = group.title;
    return [
      h("h2.group", h("span.clip", group.title), group.total),
      h(
        "ul.rows",
        pending(group).map((entry) => h("li", row(entry))),
      ),
      group.more && more,
    ];
  }

  function row(entry) {
    const attributes = { "data-key": entry.key, "aria-current": entry.key === open?.entry.key && "true" };
    const content = [icon(entry.icon), h("b.clip", entry.title), ago(entry.at), facts(...entry.about)];
    return h("button.row", { ...attributes, onclick: () => visit(entry) }, content);
  }

  function deepen() {
    depth += 1;
    return refresh();
  }

  function idle() {
    fill(detail, empty("inbox", "Something waits for you", "Choose an entry from the list, or press J."));
  }

  function show(entry, afterwards = advance) {
    const stillWaits = async () => {
      const why = await settled(entry);
      if (why) throw Object.assign(new Error(why), { final: true });
    };
    const send = async (...decision) => {
      await stillWaits(); // The server takes a repeat of a colleague's decision on a call in silence.
      await entry.send(...decision).catch(async (error) => {
        if (error.status) await stillWaits();
        throw error;
      });
    };
    const body = h("div.scroll", { tabindex: 0, role: "group", "aria-label": entry.title });
    fill(body, h("article.entry", entry.detail()));
    const form = decisionForm({ ...entry, send, body }, (choice) => {
      const at = place();
      decided.add(entry.key);
      toast(entry.done(choice));
      dispatchEvent(new Event("decided"));
      if (open?.form === form && !signal.aborted) afterwards(at);
      else draw();
    });
    open = { entry, form };
    fill(detail, h("header.bar.wide", backButton("Inbox", toList), facts(...entry.heading)), body, form.element);
    draw();
    return body;
  }

  function visit(entry, afterwards) {
    split.classList.add("opened");
    show(entry, afterwards).focus();
    list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  function advance(at) {
    deafUntil = performance.now() + UNREAD_MS;
    const next = entries()[Math.max(at, 0)] ?? entries().at(-1);
    if (next) {
      visit(next);
    } else {
      open = null;
      toList();
      draw();
    }
    refresh().catch(() => {});
  }

  function toList() {
    split.classList.remove("opened");
    list.querySelector("[aria-current]")?.focus();
  }

  function press(event) {
    if (Object.hasOwn(MOVES, event.key)) {
      const next = entries()[place() < 0 ? 0 : place() + MOVES[event.key]];
      if (next) visit(next);
    } else if (event.key === "Escape") {
      toList();
    } else if (open && detail.checkVisibility() && performance.now() >= deafUntil) {
      open.form.press(event);
    }
  }

  await refresh();
  const linked = params.call && (await linkedCall(params));
  if (linked) visit(linked, () => location.replace(href("sessions", { ...params, call: null })));
  else if (entries().length) show(entries()[0]);
  requestAnimationFrame(() => detail.querySelector(".scroll")?.focus());
  onKey(signal, press);
  poll(signal, refresh);
  return split;
}

async function read(depth) {
  const { approvals, queues } = await api.inbox(depth);
  const calls = approvals.data.flatMap((session) => session.pending.map((call) => callEntry(session, call)));
  const more = approvals.next !== null;
  return [
    { title: "Calls to approve", entries: calls, total: `${count(calls.length)}${more ? "+" : ""}`, more },
    ...queues.map(({ panel, data, waiting, next }) => ({
      title: `Escalated by ${panel}`,
      entries: data.map(itemEntry),
      total: count(waiting),
      more: next !== null,
    })),
  ];
}

async function linkedCall(params) {
  const session = await api.session(params);
  const call = session.pending.find(({ id }) => id === params.call);
  if (!call) toast("That call no longer waits for a decision.");
  return call && callEntry(session, call);
}

/** Why the entry needs no decision any more, if that is so. */
function settled(entry) {
  return entry.settled().catch((error) => {
    if (error.status === 404) return "This entry has been erased.";
    throw error;
  });
}

function nothingWaits() {
  const help = "Items that a panel is unsure of, and tool calls that need approval, appear here as they arrive.";
  return empty("check", "Nothing waits for you", help);
}
