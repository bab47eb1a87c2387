// What an address shows when its entry is not there. It never shows another in its place.

import { h } from "../lib/dom.js";
import { empty } from "../lib/parts.js";
import { sessionLink } from "./context.js";

export function goneEntry(ref, text, session = null) {
  const standing = { tone: "warn", text, final: true };
  return {
    ref,
    title: "Not found",
    heading: [ref.kind === "item" ? `Item ${ref.id}` : `Session ${ref.id}`],
    detail: () => empty("alert", "This entry is not there", session ? h("p", sessionLink(session)) : []),
    state: "gone",
    standing,
    choices: [],
    outcome: () => standing,
  };
}
