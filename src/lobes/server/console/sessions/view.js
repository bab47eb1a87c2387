// Sessions, the latest to change first, beside the open one.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, cost } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { href, poll } from "../lib/page.js";
import { backButton, button, empty, facts, load, refill, select } from "../lib/parts.js";
import { chat } from "./chat.js";
import { startForm } from "./start.js";
import { status } from "./turn.js";

const address = ({ agent, scope, id }) => href("sessions", { agent, scope, id });

export async function sessionsView({ params, signal, served: { agents } }) {
  if (!agents.length) {
    const help = "Put an agent file (.md) in the folder that you serve, and start the server again.";
    return [h("header.bar.wide", h("h1", "Sessions")), empty("sessions", "No agents are served", help)];
  }
  const list = h("div.scroll");
  const detail = h("section.pane", { "aria-label": "Open session" });
  const names = [["", "All"], ...agents.map(({ name }) => [name, name])];
  const filter = select("Agent", names, "", () => load(list, rows));
  filter.hidden = agents.length === 1;
  const heading = h("header.bar", h("h1", "Sessions"), filter, button([icon("plus"), "New"], begin));
  const split = h("div.split", h("section.pane", heading, list), detail);
  let [depth, current, closing] = [1, null, new AbortController()];

  async function rows() {
    const { data, next } = await api.sessions(filter.value || null, depth);
    if (!data.length) return empty("sessions", "No sessions yet", "Those that you or the API start are listed here.");
    const more = button("Show more", () => refresh(++depth));
    more.dataset.key = "more";
    return [
      h(
        "ul.rows",
        data.map((session) => h("li", row(session))),
      ),
      next && more,
    ];
  }

  async function refresh() {
    const asked = filter.value;
    const content = await rows().catch(() => null); // The shell shows a lost server.
    if (content && asked === filter.value) refill(list, content);
  }

  function row(session) {
    const link = address(session);
    const done = session.status === "done";
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault(); // The list keeps its pages and its place.
      visit(session);
    };
    return h(
      "a.row",
      { href: link, "data-key": link, "aria-current": link === current && "true", onclick },
      [icon("sessions"), h("b.clip", session.title || session.id), ago(session.updated)],
      h("div.line", facts(session.agent, session.scope), done ? facts(cost(session.cost)) : status(session.status)),
    );
  }

  function clear(link) {
    closing.abort();
    closing = new AbortController();
    current = link;
    for (const each of list.querySelectorAll("a")) each.ariaCurrent = each.dataset.key === link ? "true" : null;
    return backButton("Sessions", () => split.classList.remove("opened"));
  }

  function go(link) {
    if (location.hash !== link) history.pushState(null, "", link);
    split.classList.add("opened");
  }

  function visit(session) {
    const back = clear(address(session));
    go(current);
    load(detail, () => chat(session, { back, signal: AbortSignal.any([signal, closing.signal]), changed: refresh }));
  }

  function offer() {
    const form = startForm(agents, (session) => signal.aborted || visit(session));
    return fill(detail, h("header.bar.wide", clear(null), facts("New session")), h("div.scroll", form));
  }

  function begin() {
    go(href("sessions"));
    offer().querySelector("textarea").focus();
  }

  if (params.agent && params.id) visit(params);
  else offer();
  fill(list, await rows());
  poll(signal, refresh);
  return split;
}
