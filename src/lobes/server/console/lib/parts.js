// The small pieces that every view uses.

import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { hasCode, withoutCode } from "./messages.js";

const TOAST_MS = 5000;
let toastTimer;

export const badge = (text, tone = "plain") => h("span.badge", { "data-tone": tone }, text);
export const kbd = (key) => h("kbd", { "aria-hidden": "true" }, key);
export const loading = () => h("div.loading", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));
export const notice = (tone, ...content) => h("div.notice", { "data-tone": tone, role: "status" }, content);
export const facts = (...all) =>
  h(
    "p.facts",
    all.filter(Boolean).map((fact) => h("span", fact)),
  );

export function button(label, onclick, kind = "") {
  return h(`button.button${kind}`, { type: "button", onclick }, label);
}

/** Why a turn failed. Advice for a programmer is kept, out of the way. */
export function cause(message) {
  if (!message) return null;
  const whole = hasCode(message) && h("details", h("summary.muted", "Details for a developer"), h("pre", message));
  return [withoutCode(message), whole];
}

export function empty(picture, title, ...help) {
  return h(
    "div.empty",
    icon(picture),
    h("h2", title),
    help.map((line) => (line instanceof Node ? line : h("p", line))),
  );
}

export function failure(error, retry) {
  const state = empty("alert", "This could not be loaded", error.message, button("Try again", retry));
  state.role = "alert";
  return state;
}

/** Fills `element` with what `render` gives, and meanwhile or instead with the loading or error state. */
export async function load(element, render) {
  const placeholder = loading();
  fill(element, placeholder);
  const content = await render().catch((error) => failure(error, () => load(element, render)));
  if (placeholder.parentNode === element) fill(element, content); // Otherwise a later load has begun.
}

/** Draws a list anew without losing the keyboard's place in it. Its controls each have a `data-key`. */
export function refill(element, ...content) {
  const fresh = fill(element.cloneNode(), content);
  if (fresh.isEqualNode(element)) return;
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...fresh.childNodes);
  [...element.querySelectorAll("[data-key]")].find((it) => it.dataset.key === key)?.focus({ preventScroll: true });
}

export function toast(...content) {
  const element = fill(document.getElementById("toast"), h("div", content));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(element), TOAST_MS);
}

/** `options` are pairs of a value and its label. */
export function select(label, options, chosen, onchange = () => {}) {
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onchange(event.target.value) },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

export function table(headings, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((heading) => h("th", { scope: "col" }, heading)),
    ),
  );
  const body = h(
    "tbody",
    rows.map((cells) =>
      h(
        "tr",
        cells.map((cell) => h("td", cell)),
      ),
    ),
  );
  return h("div.table", { tabindex: 0 }, h("table", head, body));
}
