// Every item of a panel, newest first: to find one again, and to correct or overturn its decision.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { here } from "../lib/page.js";
import { badge, empty, facts } from "../lib/parts.js";
import { filters, rows } from "../lib/split.js";
import { desk } from "./desk.js";
import { titleOf } from "./item.js";

const STATUSES = [
  ["", "All items"],
  ["resolved", "Settled"],
  ["escalated", "Waiting"],
];

export function historyView(context) {
  const panels = context.served.panels.map(({ name }) => [name, name]);
  if (!panels.length) {
    const help = "The items that panels decide are listed here. What agents did is under Sessions.";
    return [h("header.bar.wide", h("h1", "History")), empty("history", "No panels are served", help)];
  }
  const menus = [panels.length > 1 && ["panel", "Panel", panels], ["status", "Status", STATUSES]].filter(Boolean);

  function chosen() {
    const { q, panel, status } = here().params;
    return { q, panel, status };
  }

  async function listing(depth, { row, more }) {
    const { q, status, panel = panels[0][0] } = chosen();
    const { data, next } = await api.items(panel, { search: q, status }, depth);
    if (!data.length) return empty("history", q || status ? "No item matches" : `${panel} has decided nothing yet`);
    return [rows(data.map((item) => row({ kind: "item", panel, id: item.id }, itemRow(item)))), next && more(panel)];
  }

  const controls = filters("Search items", menus);
  return desk(context, { view: "history", title: "History", controls, listing, filters: chosen });
}

function itemRow(item) {
  const { position, automatic, by, audit, learnt } = item;
  const person = learnt && !by ? "A past ruling" : `By ${by ?? "a person"}`;
  const decider = position !== null && (automatic ? "Automatic" : person);
  return [
    [icon("panels"), h("b.clip", titleOf(item)), ago(item.at)],
    h("div.line", facts(decider, audit && "Audit", item.id), position ? badge(position) : badge("Waiting", "warn")),
  ];
}
