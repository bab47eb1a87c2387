// A running turn, drawn from its events. It is provisional: the stored turn replaces it at the end.

import * as api from "../lib/api.js";
import { fill, fragment, h } from "../lib/dom.js";
import { call, said } from "./turn.js";

/** Draws into `steps` until the turn ends. `changing` wraps each batch of changes; `begun` follows the first. */
export async function follow(session, steps, { signal, changing, begun }) {
  const working = h("p.working");
  const calls = new Map();
  let reply = null;
  let quiet = true;

  function add(element) {
    working.before(element);
    return element;
  }

  const handlers = {
    start() {
      reply = null;
      fill(steps, fill(working, "Working…"));
    },
    thinking: () => fill(working, "Thinking…"),
    text({ text }) {
      (reply ??= add(said(""))).append(fragment([text]));
      fill(working, "Writing…");
    },
    reset() {
      reply?.remove();
      reply = null;
    },
    tool_call(event) {
      reply = null;
      calls.set(event.id, { event, element: add(call({ ...event, status: "started" })) });
      fill(working, "Working…");
    },
    tool_result({ id, text, is_error }) {
      const { event, element } = calls.get(id) ?? {};
      reply = null;
      element?.replaceWith(call({ ...event, status: is_error ? "error" : "done", result: text }));
    },
  };

  for await (const batch of api.follow(session, signal)) {
    changing(() => batch.forEach((event) => handlers[event.type]?.(event)));
    if (quiet && batch.some(({ type }) => type !== "start")) {
      quiet = false;
      begun();
    }
  }
}
