// A tool call that waits for approval.

import * as api from "../lib/api.js";
import { exact, h } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { href } from "../lib/page.js";
import { args, facts, load } from "../lib/parts.js";
import { asked, step } from "../sessions/turn.js";

export function callEntry(session, call) {
  const { agent, scope, id } = session;
  const detail = () => [
    h(
      "header",
      h("h2", `${agent} wants to call `, h("code", exact(call.name))),
      facts(`Session ${id}`, scope && `Scope ${scope}`, ago(session.updated)),
    ),
    h("section", h("h3", "Arguments"), h("div.card", args(call.args))),
    h(
      "section",
      h("h3", "What led to it"),
      lastTurn(session),
      h("p", h("a", { href: href("sessions", { agent, scope, id }) }, "Read the whole session")),
    ),
  ];

  return {
    key: JSON.stringify(["call", agent, scope, id, call.id]),
    icon: "tool",
    title: call.name,
    at: session.updated,
    about: [agent, session.title],
    heading: ["Call to approve", `Agent ${agent}`],
    detail,
    choices: ["approve", "deny"],
    noteLabel: "Reason, if you deny",
    noteFor: "deny",
    async settled() {
      const { pending } = await api.session(session);
      return !pending.some((waiting) => waiting.id === call.id) && "This call no longer waits for a decision.";
    },
    send: (choice, reason, by) =>
      api.decide(
        session,
        choice === "approve" ? { approve: [call.id], by } : { deny: { [call.id]: reason || null }, by },
      ),
    done: (choice) => `${choice === "approve" ? "Approved" : "Denied"} ${call.name} for ${agent}`,
  };
}

function lastTurn(session) {
  const element = h("div.steps.context");
  load(element, async () => {
    const turn = (await api.session(session)).history[session.turns - 1];
    return [asked(turn), turn.steps.filter(({ status }) => !["waiting", "requested"].includes(status)).map(step)];
  });
  return element;
}
