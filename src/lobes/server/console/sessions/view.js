// Sessions, the latest to change first, beside the open one.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, cost } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { go, here, href, poll } from "../lib/page.js";
import { button, empty, facts, load, notice } from "../lib/parts.js";
import { isReadOnly } from "../lib/person.js";
import { filters, pagedList, row, rows, split } from "../lib/split.js";
import { chat } from "./chat.js";
import { startForm } from "./start.js";
import { status } from "./turn.js";

const STATUSES = [
  ["", "Any status"],
  ["waiting", "Waiting"],
  ["failed", "Failed"],
  ["done", "Done"],
];

const keyOf = ({ agent, scope, id }) => href("sessions", { agent, scope, id });

function chosen() {
  const { q, only, status } = here().params;
  return { q, only, status };
}

const address = ({ agent, scope, id }) => href("sessions", { agent, scope, id, ...chosen() });

export function sessionsView({ signal, onMove, served: { agents } }) {
  if (!agents.length) {
    const help = "Whoever runs this server can add one.";
    return [h("header.bar.wide", h("h1", "Sessions")), empty("sessions", "No agents are served", help)];
  }
  const names = [["", "All agents"], ...agents.map(({ name }) => [name, name])];
  const menus = [agents.length > 1 && ["only", "Agent", names], ["status", "Status", STATUSES]].filter(Boolean);
  const controls = filters("Search sessions", menus);
  const list = pagedList(listing);
  const detail = h("section.pane", { "aria-label": "Open session" });
  const heading = h("header.bar", h("h1", "Sessions"), !isReadOnly() && button([icon("plus"), "New"], begin));
  const panes = split("Sessions", [heading, controls.element, list.element], detail, () => address({}));
  let [current, closing] = [undefined, new AbortController()];

  async function listing(depth) {
    const { q, only, status } = chosen();
    const { data, next, complete } = await api.sessions({ search: q, agent: only, status }, depth);
    const partly = !complete && h("div.indexing", notice("warn", "Sessions are still being indexed. More may appear."));
    if (data.length || partly) return [partly, rows(data.map(sessionRow)), next && list.more("sessions")];
    if (q || only || status) return empty("sessions", "No session matches", "Ids, scopes and messages are searched.");
    return empty("sessions", "No sessions yet", "Conversations with the agents are listed here.");
  }

  function sessionRow(session) {
    const state = session.status === "done" ? facts(cost(session.cost)) : status(session.status);
    return row(address(session), keyOf(session), current, [
      [icon("sessions"), h("b.clip", session.title || session.id), ago(session.updated)],
      h("div.line", facts(session.scope, session.agent, session.id), state),
    ]);
  }

  function follow() {
    const { params } = here();
    const key = params.agent && params.id ? keyOf(params) : null;
    panes.mark(key, key !== null || "new" in params);
    if (key !== current) show((current = key) && params);
    controls.follow();
    list.show(address({}));
  }

  function show(session) {
    closing.abort();
    closing = new AbortController();
    if (!session) return offer();
    const changed = () => list.refresh().catch(() => {}); // The shell shows a lost server.
    const hooks = { back: panes.back(), signal: AbortSignal.any([signal, closing.signal]), changed };
    load(detail, () => chat(session, hooks));
  }

  function offer() {
    if (isReadOnly()) return fill(detail, empty("sessions", "Nothing is open", "Choose a session from the list."));
    const form = startForm(agents, (session) => signal.aborted || go(address(session), { replace: true }));
    fill(detail, h("header.bar.wide", panes.back(), facts("New session")), h("div.scroll", form));
  }

  function begin() {
    go(href("sessions", { new: 1, ...chosen() }));
    detail.querySelector("textarea").focus();
  }

  onMove(follow);
  follow();
  poll(signal, list.refresh);
  return panes.element;
}
