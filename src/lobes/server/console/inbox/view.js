// What waits for a person: calls, failed turns and items.

import * as api from "../lib/api.js";
import { exact, h } from "../lib/dom.js";
import { ago, count } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { withoutCode } from "../lib/messages.js";
import { empty, facts } from "../lib/parts.js";
import { rows } from "../lib/split.js";
import { desk } from "./desk.js";
import { tally, titleOf } from "./item.js";

export function inboxView(context) {
  return desk(context, { view: "inbox", title: "Inbox", listing, queue: true });
}

async function listing(depth, { row, more }) {
  const counts = await api.counts();
  const total = (name) => `${count(counts[name])}${counts.more.includes(name) ? "+" : ""}`;

  async function group(title, number, reading, show) {
    const { data, next } = await reading;
    if (!data.length) return null;
    const listed = rows(data.map((one) => row(...show(one, data))));
    return [h("h2.group", h("span.clip", title), number), listed, next && more(title)];
  }

  const queues = Object.entries(counts.items).filter(([, waiting]) => waiting);
  const groups = await Promise.all([
    counts.calls && group("Calls that wait", total("calls"), api.calls(depth), callRow),
    counts.failures && group("Failed turns", total("failures"), api.sessions({ status: "failed" }, depth), failureRow),
    ...queues.map(([panel, waiting]) =>
      group(`Escalated by ${panel}`, count(waiting), api.queue(panel, depth), (one) => itemRow(panel, one)),
    ),
  ]);
  const help = "Items that a panel is unsure of, calls that need approval and failed turns appear here as they arrive.";
  return groups.some(Boolean) ? groups.filter(Boolean) : empty("check", "Nothing waits for you", help);
}

function callRow(call, all) {
  const { agent, scope, session, turn } = call;
  const together = all.filter((one) => one.session === session && one.scope === scope && one.agent === agent);
  return [
    { kind: "call", agent, scope, id: session, turn, call: call.id },
    [icon("tool"), h("b.clip", exact(call.name)), ago(call.at)],
    call.preview && h("code.preview", exact(call.preview)),
    facts(together.length > 1 && `${together.indexOf(call) + 1} of ${together.length}`, scope, agent, session),
  ];
}

function itemRow(panel, item) {
  return [
    { kind: "item", panel, id: item.id },
    [icon("panels"), h("b.clip", titleOf(item)), ago(item.at)],
    facts(item.audit && "Audit", item.category, tally(item.split)),
  ];
}

function failureRow({ agent, scope, id, turns, title, updated, error }) {
  return [
    { kind: "failed", agent, scope, id, turn: turns },
    [icon("alert"), h("b.clip", title || id), ago(updated)],
    facts(scope, agent, error && withoutCode(error)),
  ];
}
