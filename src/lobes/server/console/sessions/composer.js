// The box in which a message is written. Its text stays until the server has stored it.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { kbd, notice } from "../lib/parts.js";

export function randomId() {
  return [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** `session()` names where the message goes, and `onsent` is given that. */
export function composer(session, onsent) {
  let key = randomId(); // Sending the same text again after a lost answer must not run it twice.
  const oninput = () => (key = randomId());
  const text = h("textarea", {
    "aria-label": "Message",
    placeholder: "Write a message",
    rows: 1,
    dir: "auto",
    oninput,
    onkeydown,
  });
  const send = h("button.button.primary", "Send", kbd("↵"));
  const message = h("div");
  const form = h("form.composer", { onsubmit }, text, send);

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (send.disabled || text.readOnly || !text.value.trim()) return;
    const target = session();
    text.readOnly = true;
    try {
      await api.send(target, text.value, key);
      text.value = "";
      fill(message);
      onsent(target);
    } catch (error) {
      fill(message, notice("bad", error.message));
    }
    text.readOnly = false;
  }

  return { element: h("div.stack.writing", message, form), hold: (held) => (send.disabled = held) };
}
