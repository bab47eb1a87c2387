// Spend over time, and what caching saved.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { compact, cost, count, day, dollars, percent, promptTokens } from "../lib/format.js";
import { href } from "../lib/page.js";
import { empty, notice, table } from "../lib/parts.js";
import { byDay } from "./charts.js";
import { asTable, figure, live, page, period, stats } from "./layout.js";

const USERS = ["agent", "panel", "job"];
const LARGEST = 12;

export async function spendView({ params, signal }) {
  const { days, control } = period(params);
  const read = () => Promise.all([days(), ...[["day"], ["model"], USERS].map((by) => api.costs(by, days()[0]))]);
  return page("Spend", control, await live(signal, read, (data) => report(...data)));
}

function report(days, daily, models, users) {
  if (!daily.rows.length) {
    const help = "What agents, panels and jobs spend in this store appears here, with what caching saved.";
    const start = h("a.button", { href: href("sessions") }, "Start a session");
    return empty("spend", `Nothing spent in the last ${days.length} days`, help, start);
  }
  const unknown = "A price or a token count is missing for some requests, so the true spend may be higher than shown.";
  return h(
    "div.report",
    daily.total.cost.total === null && notice("warn", h("b", "Some cost is unknown. "), unknown),
    totals(daily.total),
    overTime(days, daily.rows),
    breakdown("Model", models.rows, (row) => row.model),
    breakdown("Agent, panel or job", users.rows, user),
  );
}

/** Savings cover only what could be priced, so none beside an unknown cost is unknown too. */
function saved(row) {
  if (row.cost.total !== null) return dollars(row.cache_saved);
  return Number(row.cache_saved) ? `${dollars(row.cache_saved)} known` : "unknown";
}

function totals(total) {
  const { usage } = total;
  const [saving, known, prompt] = [Number(total.cache_saved), Number(total.cost.known), promptTokens(usage)];
  let effect = "on the requests that could be priced";
  if (saving < 0) effect = "the cache was written more than read";
  else if (total.cost.total !== null) effect = `${percent(saving / (known + saving || 1))} off the uncached price`;
  return stats(
    [
      "Spent",
      cost(total.cost),
      Number(total.batch_saved) ? `batches saved ${dollars(total.batch_saved)}` : "in this period",
    ],
    ["Saved by caching", saved(total), effect],
    [
      "Read from the cache",
      percent(prompt ? usage.cache_read_tokens / prompt : null),
      `of ${compact(prompt)} input tokens`,
    ],
    ["Requests", count(usage.requests), `${compact(usage.output_tokens)} output tokens`],
  );
}

function overTime(days, rows) {
  const found = new Map(rows.map((row) => [row.day, row]));
  const each = days.map((iso) => found.get(iso));
  const chart = byDay({
    label: "Spend and cache savings by day",
    days,
    series: [
      { name: "Spent", kind: "main", values: each.map((row) => Number(row?.cost.known ?? 0)) },
      { name: "Saved by caching", kind: "faint", values: each.map((row) => Math.max(0, row?.cache_saved ?? 0)) },
    ],
    unknown: each.map((row) => row?.cost.total === null),
    format: (amount) => dollars(amount, true),
    describe: (at) => (each[at] ? `${cost(each[at].cost)}, saved: ${saved(each[at])}` : "no requests"),
  });
  const cells = rows.map((row) => [day(row.day), ...columns(row)]);
  const heading = { title: "Spend by day", about: "US dollars; days are in UTC", full: true };
  return figure(heading, chart, asTable(["Day", "Requests", "Saved", "Spent"], cells));
}

function breakdown(what, rows, label) {
  // Rows rank by what is known. A cost that is partly unknown may be larger, so it is listed wherever it ranks.
  const ranked = rows.toSorted((a, b) => b.cost.known - a.cost.known);
  const largest = ranked.filter((row, at) => at < LARGEST || row.cost.total === null);
  const unknown = largest.length > LARGEST ? ", and those whose cost is not fully known" : "";
  const about = rows.length > largest.length && `The ${LARGEST} largest of ${count(rows.length)}${unknown}`;
  const cells = largest.map((row) => [label(row) ?? h("span.muted", "unnamed"), ...columns(row)]);
  return figure({ title: `By ${what.toLowerCase()}`, about }, table(["Name", "Requests", "Saved", "Spent"], cells));
}

function user(row) {
  const kind = USERS.find((name) => row[name] !== null);
  return kind && [row[kind], " ", h("span.muted", kind)];
}

function columns(row) {
  return [count(row.usage.requests), saved(row), cost(row.cost)];
}
