// A running turn, drawn from its events. It is provisional: the stored turn replaces it at the end.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { markdown } from "../lib/markdown.js";
import { call, said } from "./turn.js";

/** Draws into `steps` until the turn ends. `stored(id)` gives a call as the log had it at the last `reread()`. */
export async function follow(session, steps, { signal, stored, reread }) {
  const working = h("p.working");
  const calls = new Map();
  let reply = null;
  let quiet = true;

  function add(element) {
    working.before(element);
    return element;
  }

  /** Events do not say who decided a call, or tell a denial from a failure. The log does. */
  function draw(id, changes) {
    const known = stored(id);
    const data = { ...calls.get(id)?.data, ...changes, decision: known?.decision };
    const logged = data.status === "error" && ["denied", "unknown"].includes(known?.status);
    const element = call({ args: known?.args, ...data, ...(logged && { status: known.status }) });
    if (calls.has(id)) calls.get(id).element.replaceWith(element);
    else add(element);
    calls.set(id, { data, element });
  }

  const handlers = {
    start() {
      reply = null;
      calls.clear();
      fill(steps, fill(working, "Working…"));
    },
    thinking: () => fill(working, "Thinking…"),
    text({ text, source }) {
      if (source) return fill(working, `${source.at(-1)} is writing…`); // A child's words are not the reply.
      if (!reply) add(said((reply = markdown("")).element));
      reply.append(text);
      fill(working, "Writing…");
    },
    reset({ source }) {
      if (source) return;
      reply?.element.parentNode.remove();
      reply = null;
    },
    progress: ({ name, text }) => fill(working, `${name}: ${text}`),
    tool_call(event) {
      reply = null;
      draw(event.id, { ...event, status: "started" });
      fill(working, "Working…");
    },
    async tool_result({ id, name, source, text, is_error }) {
      reply = null;
      if (is_error && stored(id)?.result == null) await reread();
      draw(id, { name, source, status: is_error ? "error" : "done", result: text });
    },
  };

  for await (const batch of api.follow(session, signal)) {
    for (const event of batch) await handlers[event.type]?.(event);
    if (quiet && batch.some(({ type }) => type !== "start")) {
      quiet = false;
      reread();
    }
  }
}
