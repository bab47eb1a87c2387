// A waiting call's arguments, which a person may change before approving it.

import { exact, fill, h } from "../lib/dom.js";
import { parse } from "../lib/http.js";
import { keep, kept } from "../lib/kept.js";
import { badge, button } from "../lib/parts.js";
import { isReadOnly } from "../lib/person.js";
import { args, json } from "../lib/values.js";

/** `edited()` gives the arguments that have changed, or null. It throws if one cannot be read. */
export function argumentEditor(given, key) {
  const draft = `edits ${key}`;
  const element = h("section");
  const textOf = (value) => (typeof value === "string" ? value : json(value));
  let changes = new Map(kept(draft)); // The others are never read back from a field, so they stay exact.

  function edited() {
    if (!changes.size) return null;
    return Object.fromEntries([...changes].map(([name, text]) => [name, valueOf(name, text, given[name])]));
  }

  function field([name, value]) {
    const mark = badge("Changed", "warn");
    const oninput = ({ target }) => {
      if (target.value === textOf(value)) changes.delete(name);
      else changes.set(name, target.value);
      keep(draft, changes.size && [...changes]);
      mark.hidden = !changes.has(name);
    };
    const input = h("textarea", { "aria-label": name, rows: 1, spellcheck: "false", oninput });
    input.value = changes.get(name) ?? textOf(value);
    mark.hidden = !changes.has(name);
    return h("div", h("dt", exact(name), " ", mark), h("dd", input));
  }

  function draw(editing) {
    const toggle = () => {
      forget();
      draw(!editing);
      element.querySelector("textarea, button").focus();
      element.dispatchEvent(new Event("input", { bubbles: true }));
    };
    const offered = Object.keys(given).length > 0 && !isReadOnly();
    fill(
      element,
      h("div.line", h("h3", "Arguments"), offered && button(editing ? "Undo changes" : "Edit", toggle, ".small")),
      h("div.card", editing ? h("dl.pairs", Object.entries(given).map(field)) : args(given)),
    );
  }

  function forget() {
    changes = new Map();
    keep(draft, null);
  }

  draw(changes.size > 0);
  return { element, edited, forget };
}

function valueOf(name, text, before) {
  if (typeof before === "string") return text;
  try {
    return parse(text);
  } catch {
    const wanted = typeof before === "number" ? "a number, such as 1250" : "written as it was, with text in quotes";
    throw new Error(`“${name}” must be ${wanted}.`);
  }
}
