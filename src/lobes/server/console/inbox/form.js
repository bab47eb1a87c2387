// A decision takes two steps: choose, then confirm. Each entry has a form of its own, with nothing chosen, so neither a
// held key nor a second press or click can reach the next entry.

import { exact, fill, h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { keep, kept } from "../lib/kept.js";
import { button, kbd, notice } from "../lib/parts.js";
import { askName, isReadOnly, name } from "../lib/person.js";
import { address } from "./entries.js";

const NUMBERED = 9;

/**
 * `decide(choice, note, by)` records the decision, and `reopen()` shows the entry as it is now. Keys leave the focus on
 * `body`, the entry's text, where an arrow scrolls and cannot change the choice.
 */
export function decisionForm(entry, { body, decide, reopen, pause }) {
  const { choices, noteLabel, standing } = entry;
  const draft = `note ${address(entry.ref)}`;
  const radios = choices.map(() => h("input", { type: "radio", name: "choice", onchange: update }));
  const labels = choices.map((one, at) => h("label.button.choice", radios[at], at < NUMBERED && kbd(at + 1), one));
  const words = { "aria-label": noteLabel, placeholder: noteLabel, hidden: !noteLabel, value: kept(draft) };
  const note = h("input", { type: "text", autocomplete: "off", ...words, oninput, onkeydown: leaveNote });
  const confirm = h("button.button.primary", "Confirm", kbd("↵"));
  const group = h("div.choices", { role: "radiogroup", "aria-label": "Your decision" }, labels);
  const controls = h("div.controls", group, note, confirm);
  const [message, named] = [h("div"), h("output.named")];
  const element = h("form.decide", { onsubmit, onkeydown: ignoreHeld }, message, named, controls);
  const chosen = () => choices[radios.findIndex((radio) => radio.checked)];
  let state = standing || isReadOnly() ? "closed" : "open"; // Or "sending".
  let byKey = false;

  body.addEventListener("input", update);
  controls.hidden = state === "closed";
  if (standing) {
    const again = choices.length > 0 && !isReadOnly() && button("Rule again", unlock);
    tell(standing.tone, standing.text, again);
  } else if (isReadOnly()) tell("plain", "Your token lets you read, and not decide.");
  update();

  function tell(tone, text, action) {
    fill(message, notice(tone, h("span", text), action));
  }

  function unlock() {
    [state, controls.hidden] = ["open", false];
    tell("plain", `${standing.text} Your ruling will take its place.`);
    update();
    body.focus();
  }

  function update() {
    for (const radio of radios) radio.disabled = state !== "open";
    confirm.disabled = state !== "open" || chosen() === undefined;
    note.readOnly = state !== "open"; // A disabled field would drop the focus, and the rest of a sentence with it.
    try {
      fill(named, chosen() !== undefined && [h("b", `${sentence(chosen())}: `), exact(entry.subject(chosen()))]);
    } catch (error) {
      fill(named, h("b.wrong", error.message));
      confirm.disabled = true;
    }
  }

  function oninput() {
    if (byKey && chosen() === choices[1] && /^d[\s,.]/.test(note.value)) {
      // "2nd" is a choice, the key for the note and a letter.
      note.value = "";
      body.focus();
      pause();
    }
    keep(draft, note.value);
  }

  function leaveNote(event) {
    if (event.key === "Escape") body.focus();
  }

  function ignoreHeld(event) {
    if (event.key === "Enter" && event.repeat) event.preventDefault();
  }

  async function onsubmit(event) {
    event?.preventDefault();
    if (confirm.disabled) return;
    const [choice, text] = [chosen(), note.value.trim()];
    if (choice === entry.needsNote && !text) return tell("warn", "Write the result first.");
    const by = name() ?? (await askName());
    if (!by || state !== "open" || !element.isConnected) return;
    state = "sending";
    update();
    try {
      await decide(choice, text, by);
      keep(draft, null);
    } catch (error) {
      state = "open";
      if (error.changed) close(error.message);
      else tell("bad", error.message);
      update();
    }
  }

  /** The entry is no longer what the person is looking at. */
  function close(why) {
    if (state === "sending") return;
    state = "closed";
    tell("warn", why, button("Show it", reopen));
    clear();
  }

  function clear() {
    if (state === "sending") return;
    for (const radio of radios) radio.checked = false;
    update();
  }

  /** Whether there is such a choice. */
  function choose(at) {
    radios[at]?.click();
    body.focus();
    return at < radios.length;
  }

  /** Whether the note now has the focus. */
  function write() {
    byKey = true;
    note.focus();
    note.setSelectionRange(note.value.length, note.value.length);
    return document.activeElement === note;
  }

  return { element, choose, write, clear, close, confirm: onsubmit, isIdle: () => controls.hidden };
}
