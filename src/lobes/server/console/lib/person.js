// The name that is recorded with each ruling and approval.

import { h } from "./dom.js";
import { button } from "./parts.js";

const KEY = "lobes.name";

export const name = () => localStorage.getItem(KEY);

/** Resolves to the name, or to null if the person declines. */
export function askName() {
  const input = h("input", { required: true, pattern: ".*\\S.*", maxlength: 100, autocomplete: "name", value: name() });
  const save = () => {
    localStorage.setItem(KEY, input.value.trim());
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
