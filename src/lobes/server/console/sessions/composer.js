// The box in which a message is written. Its text stays until the server has stored it.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { keep, kept } from "../lib/kept.js";
import { kbd, notice } from "../lib/parts.js";
import { isReadOnly } from "../lib/person.js";

export function randomId() {
  return [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** The draft is kept under `name`. `session()` says where the message goes, or throws; `onsent` is given that. */
export function composer(name, session, onsent) {
  // Sending the same text again after a lost answer must not run it twice, so its key is kept with it.
  let { key = randomId(), typed = "" } = kept(`draft ${name}`) ?? {};
  const oninput = () => keep(`draft ${name}`, text.value && { key: (key = randomId()), typed: text.value });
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
  const form = h("form.composer", { onsubmit, hidden: isReadOnly() }, text, send);
  text.value = typed;

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (send.disabled || text.readOnly || !text.value.trim()) return;
    text.readOnly = true;
    try {
      const target = session();
      await api.send(target, text.value, key);
      text.value = "";
      oninput();
      fill(message);
      onsent(target);
    } catch (error) {
      fill(message, notice("bad", error.message));
    }
    text.readOnly = false;
  }

  return { element: h("div.stack.writing", message, form), hold: (held) => (send.disabled = held) };
}
