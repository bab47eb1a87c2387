// Where in a session an entry comes from.

import { h } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { href } from "../lib/page.js";
import { facts } from "../lib/parts.js";
import { asked, step } from "../sessions/turn.js";

export const whose = ({ scope, id }) => (scope ? `for ${scope}, session ${id}` : `in session ${id}`);

export function origin({ id, scope, updated }) {
  return facts(scope && h("b", `Scope ${scope}`), `Session ${id}`, ago(updated));
}

export function sessionLink({ agent, scope, id }) {
  return h("a", { href: href("sessions", { agent, scope, id }) }, "Read the whole session");
}

export function ledTo(session, turn) {
  const before = turn.steps.filter(({ status }) => !["waiting", "requested"].includes(status));
  return h(
    "section",
    h("h3", "What led to it"),
    h("div.steps.context", asked(turn), before.map(step)),
    h("p", sessionLink(session)),
  );
}
