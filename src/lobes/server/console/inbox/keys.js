// The keyboard. Text that is typed outside a field is full of shortcuts, so the first key that is none clears the choice
// and turns them all off, until the person presses Esc or clicks.

import { h } from "../lib/dom.js";
import { notice } from "../lib/parts.js";

const MOVES = { j: 1, k: -1 };
const HINTS = { move: ["j", "k"], choose: ["1", "2"], note: ["n"] };
const UNREAD_MS = 500; // A choice that comes sooner than this after the list moved on was meant for the entry before.
const NUMBER_MS = 400; // Two digits within this are a number.
const FIELDS = "dialog, textarea, select, input:not([type=radio])";

const isText = (key) => [...key].length === 1 || ["Backspace", "Dead", "Process", "Unidentified"].includes(key);

export function hints() {
  const hint = ([does, keys]) => h("span", ...keys.map((key) => h("kbd", key)), does);
  return h("p.hints", Object.entries(HINTS).map(hint));
}

/** `form()` gives the form that is in view, if there is one. */
export function shortcuts(signal, { move, leave, form }) {
  const warning = notice("warn", h("b", "That looked like text, so shortcuts are off. "), "Press Esc to turn them on.");
  const element = h("div.paused", { hidden: true }, warning);
  const resume = () => (element.hidden = true);
  let [unreadUntil, numberUntil] = [0, 0];

  function pause() {
    element.hidden = false;
    form()?.clear();
  }

  function press(event) {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || target.closest(FIELDS)) return;
    if (key === "Escape") return element.hidden ? leave() : resume();
    if (key === "Tab") return resume();
    if (key !== "Enter" && !isText(key)) return;
    const control = { Enter: "a, button, summary", " ": "button, summary, input" }[key];
    if (element.hidden && control && target.closest(control) && !event.repeat) return;
    event.preventDefault();
    if (element.hidden && !act(event)) pause();
  }

  /** Whether the key was meant as a shortcut. */
  function act({ key, repeat }) {
    const [now, isDigit] = [performance.now(), /^[1-9]$/.test(key)];
    const inNumber = isDigit && now < numberUntil;
    numberUntil = isDigit ? now + NUMBER_MS : 0;
    if (Object.hasOwn(MOVES, key)) move(MOVES[key]);
    else if (repeat) return true;
    else if (key === "Enter") form()?.confirm();
    else if (key === "n") return form()?.write();
    else return isDigit && !inNumber && (now < unreadUntil || !form() || form().choose(key - 1));
    return true;
  }

  document.addEventListener("keydown", press, { signal });
  document.addEventListener("pointerdown", resume, { signal });
  return { element, pause, movedOn: () => (unreadUntil = performance.now() + UNREAD_MS) };
}
