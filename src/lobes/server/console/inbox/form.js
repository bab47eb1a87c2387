// A decision takes two steps: choose, then confirm. Each entry has a form of its own, with nothing chosen, so neither a
// held key nor a second press or click can reach the next entry.

import { fill, h } from "../lib/dom.js";
import { kbd, notice, toast } from "../lib/parts.js";
import { askName, name } from "../lib/person.js";

const NUMBERED = 9;

/**
 * `send(choice, note, by)` records the decision; `onsent` follows if it worked. Keys leave the focus on `body`, the
 * entry's text, where an arrow or a space scrolls and cannot change or confirm the choice.
 */
export function decisionForm({ choices, noteLabel, noteFor, send, body }, onsent) {
  const radios = choices.map(() => h("input", { type: "radio", name: "choice", onchange: update }));
  const labels = choices.map((choice, at) =>
    h("label.button.choice", radios[at], at < NUMBERED && kbd(at + 1), choice),
  );
  const note = h("input", { type: "text", "aria-label": noteLabel, placeholder: noteLabel, autocomplete: "off" });
  const confirm = h("button.button.primary", "Confirm", kbd("↵"));
  const controls = h(
    "fieldset",
    h("div.choices", { role: "radiogroup", "aria-label": "Your decision" }, labels),
    note,
    confirm,
  );
  const message = h("div");
  const spoken = h("output.spoken");
  const element = h("form.decide", { onsubmit: submit, onkeydown: guard }, message, controls, spoken);
  const chosen = () => choices[radios.findIndex((radio) => radio.checked)];
  let sending = false;
  update();

  function update() {
    fill(spoken, chosen());
    confirm.disabled = chosen() === undefined;
    note.disabled = noteFor !== undefined && ![undefined, noteFor].includes(chosen());
  }

  function guard(event) {
    if (event.key === "Enter" && event.repeat) event.preventDefault();
    if (event.key === "Escape" && event.target === note) {
      event.stopPropagation();
      body.focus();
    }
  }

  async function submit(event) {
    event.preventDefault();
    if (controls.disabled || chosen() === undefined) return;
    const by = name() ?? (await askName());
    if (!by || controls.disabled) return;
    controls.disabled = sending = true;
    try {
      await send(chosen(), note.disabled ? "" : note.value.trim(), by);
      onsent(chosen());
    } catch (error) {
      controls.disabled = sending = false;
      if (!element.isConnected) toast(`Your last decision was not recorded. ${error.message}`);
      else if (error.final) close(error.message);
      else fill(message, notice("bad", error.message));
    }
  }

  function press(event) {
    if (event.repeat || controls.disabled) return;
    const radio = /^[1-9]$/.test(event.key) && radios[event.key - 1];
    if (radio) {
      radio.click();
      body.focus();
    } else if (event.key === "n") {
      note.focus();
    } else if (event.key === "Enter" && !event.target.closest("a, button, summary")) {
      element.requestSubmit();
    } else {
      return;
    }
    event.preventDefault();
  }

  function close(why) {
    if (sending) return;
    controls.disabled = true;
    fill(message, notice("warn", why));
  }

  return { element, press, close };
}
