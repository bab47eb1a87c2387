// Who is at the console. A person's token names them; with the server's own token, they type a name.

import { h } from "./dom.js";
import { keep, kept } from "./kept.js";
import { button } from "./parts.js";

let caller = {};

/** `me` is what the server says of the token. */
export const setCaller = (me) => (caller = me);
export const isNamedByToken = () => Boolean(caller.name);
export const isReadOnly = () => caller.read_only;
export const name = () => caller.name ?? kept("name");

/** Resolves to the name, or to null if the person declines. */
export function askName() {
  const input = h("input", { required: true, pattern: ".*\\S.*", maxlength: 100, autocomplete: "off", value: name() });
  const save = () => {
    keep("name", input.value.trim());
    dispatchEvent(new Event("renamed"));
  };
  const dialog = h(
    "dialog",
    { "aria-labelledby": "who" },
    h(
      "form.stack",
      { method: "dialog", onsubmit: save },
      h("h2", { id: "who" }, "Who is deciding?"),
      h("p.muted", "Your name is recorded with each ruling and approval."),
      h("label.field", "Your name", input),
      h(
        "div.actions",
        button("Cancel", () => dialog.close()),
        h("button.button.primary", "Save"),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(name());
    });
  });
}
