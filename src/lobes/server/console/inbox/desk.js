// A list of entries beside the open one. Only the address says which is open, and only the person changes the address.

import { fill, h } from "../lib/dom.js";
import { go, here, href, readdress } from "../lib/page.js";
import { empty, facts, load } from "../lib/parts.js";
import { isPhone, pagedList, row, split } from "../lib/split.js";
import { address, readEntry, refOf } from "./entries.js";
import { decisionForm } from "./form.js";
import { hints, shortcuts } from "./keys.js";
import { sendDecision } from "./receipts.js";

/**
 * `listing(depth, desk)` gives the list, from `desk.row` and `desk.more`. `filters()` gives the parameters that it
 * depends on. A `queue` opens its first entry by itself, and the next after each decision.
 */
export function desk({ signal, onMove }, { view, title, controls, listing, queue = false, filters = () => ({}) }) {
  const list = pagedList((depth) => listing(depth, { row: entryRow, more: list.more }), listed);
  const detail = h("section.pane", { "aria-label": "Open entry" });
  const side = [h("header.bar", h("h1", title)), controls?.element, list.element, hints()];
  const panes = split(title, side, detail, () => href(view, filters()));
  const keys = shortcuts(signal, { move, leave, form: () => (detail.checkVisibility() ? open?.form : null) });
  const all = () => [...list.element.querySelectorAll(".row")];
  let open = null; // `{ref, key}`, and `{entry, form}` once it is read.
  let [version, lastPlace, justDecided] = [null, 0, false];

  function entryRow(ref, ...content) {
    return row(address(ref, view, filters()), address(ref), open?.key, content);
  }

  function place() {
    const at = all().findIndex((one) => one.dataset.key === open?.key);
    if (at >= 0) lastPlace = at;
    return at;
  }

  function listed() {
    panes.mark(open?.key ?? null);
    panes.element.classList.toggle("vacant", queue && !open && !all().length);
    place();
  }

  async function follow() {
    const ref = refOf(here());
    controls?.follow();
    if (!ref || address(ref) !== open?.key) show(ref);
    await list.show(href(view, filters()));
    if (!list.wasScrolled()) all()[place()]?.scrollIntoView({ block: "nearest" });
    if (queue && !ref && !open && !isPhone() && !signal.aborted) visit(all()[0]);
  }

  function show(ref) {
    const mine = (open = ref && { ref, key: address(ref) });
    listed();
    justDecided &&= ref !== null;
    if (!ref) return fill(detail, empty(view, "Nothing is open", "Choose an entry from the list, or press J."));
    load(detail, async () => {
      const entry = await readEntry(ref);
      return open === mine && !signal.aborted && draw(mine, entry);
    }).then(() => {
      const typing = document.activeElement.matches("input[type=search], select");
      if (open === mine && !typing) detail.querySelector(".scroll")?.focus();
    });
  }

  function draw(mine, entry) {
    const body = h("div.scroll", { tabindex: 0, role: "group", "aria-label": entry.title });
    const decide = (...decision) => record(mine, ...decision);
    const form = decisionForm(entry, { body, decide, reopen: () => show(entry.ref), pause: keys.pause });
    Object.assign(mine, { entry, form, ref: entry.ref, key: address(entry.ref) });
    readdress(address(entry.ref, view, filters())); // It may have named only a session.
    if (justDecided) keys.movedOn();
    justDecided = false;
    listed();
    fill(body, h("article.entry", entry.detail()));
    return [h("header.bar.wide", panes.back(), facts(...entry.heading)), body, form.element];
  }

  /** The entry as it is now. Throws if that is not what the person sees. */
  async function unchanged({ entry }) {
    const now = await readEntry(entry.ref);
    if (now.state !== entry.state) throw Object.assign(new Error(whyChanged(now)), { changed: true });
    return now;
  }

  async function record(mine, ...decision) {
    const { entry } = mine;
    const recorded = await sendDecision(entry, () => unchanged(mine), ...decision).catch((error) => {
      if (open === mine && !signal.aborted) error.dismiss?.(); // The form says so.
      throw error;
    });
    if (!recorded) throw new Error("No answer came, so it may or may not be recorded. It is safe to confirm again.");
    entry.sent?.();
    dispatchEvent(new Event("decided"));
    if (open !== mine || signal.aborted) return;
    justDecided = true;
    if (!queue || entry.standing) return show(entry.ref);
    const decided = all()[place()];
    decided?.closest("li").remove();
    const next = all()[lastPlace] ?? all().at(-1);
    if (next) visit(next);
    else panes.toList();
  }

  function visit(link) {
    if (!link) return;
    go(link.getAttribute("href"), { replace: open !== null || !isPhone() });
    link.scrollIntoView({ block: "nearest" });
  }

  async function move(step) {
    const from = open;
    const atEndOfPage = all()[place()]?.matches("ul:has(+ .button) > :last-child > *");
    if (step > 0 && atEndOfPage) await list.deepen();
    if (open !== from || signal.aborted) return;
    const at = place(); // If the open entry has left the list, the one after it has its place.
    visit(all()[!open ? 0 : at < 0 ? lastPlace + Math.min(step, 0) : at + step]);
  }

  function leave() {
    if (isPhone() && open) panes.toList();
    else all()[place()]?.focus();
  }

  async function refresh({ detail: counts }) {
    const mine = open;
    const standing = mine?.entry?.standing;
    if (counts.version === version && (!standing || standing.final)) return;
    const [now] = await Promise.all([mine?.entry && readEntry(mine.ref), list.refresh()]);
    version = counts.version;
    if (!now || open !== mine) return;
    if (standing && mine.form.isIdle() && now.standing?.text !== standing.text) show(mine.ref);
    else if (now.state !== mine.entry.state) mine.form.close(whyChanged(now));
  }

  addEventListener("counted", (event) => refresh(event).catch(() => {}), { signal });
  onMove(follow);
  follow();
  return [panes.element, keys.element];
}

function whyChanged({ state, standing }) {
  if (!standing) return "This entry has changed since you opened it.";
  return state === "gone" ? standing.text : `Already settled. ${standing.text}`;
}
