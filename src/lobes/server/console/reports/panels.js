// One panel: how much it decides alone, how often that is wrong, and whom it trusts.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, day, percent, plural } from "../lib/format.js";
import { adjust, here, href, readdress } from "../lib/page.js";
import { empty, select } from "../lib/parts.js";
import { byDay, shares } from "./charts.js";
import { asTable, figure, live, page, period, stats } from "./layout.js";

const WEIGHTED =
  "Each audit counts for the automatic decisions that it stands for: one drawn at 1 in 10 counts for 9, and one drawn " +
  "at 1 in 2 for 1. So the figure can differ from the plain share of audits that were wrong.";

const precise = (share) => percent(share, 1);

export async function panelsView({ params, served, signal }) {
  const names = served.panels.map((panel) => panel.name);
  if (!names.length) {
    const help = "Whoever runs this server can add one.";
    return page("Panels", null, empty("panels", "No panels are served", help));
  }
  const name = params.panel ?? names[0];
  const { days, control } = period(params);
  const options = names.map((one) => [one, one]);
  const controls = [select("Panel", options, name, (panel) => adjust({ panel, category: null })), control];
  const read = () => Promise.all([api.report(name), api.trust(name), days()]);
  return page("Panels", controls, await live(signal, read, (data) => charts(name, ...data)));
}

function charts(name, report, trust, days) {
  if (!report.total.decided) {
    return empty("panels", `${name} has decided nothing yet`, "Its charts fill in as it decides and people rule.");
  }
  const tallies = new Map(report.days.map((tally) => [tally.day, tally]));
  const figures = [automatic(days, tallies), error(days, tallies, report.max_error), trusted(trust)];
  return h("div.report", totals(report), figures);
}

function totals({ total, max_error }) {
  const audits = total.audited
    ? `${count(total.audited_wrong)} of ${plural(total.audited, "audit")} wrong, weighted`
    : "no audit yet";
  return stats(
    ["Decided", count(total.decided), "since the panel began"],
    [
      "Automatic",
      percent(total.automatic_share),
      `${count(total.automatic)} items, ${count(total.overturned)} overturned`,
    ],
    ["Measured error", precise(total.error), max_error === null ? audits : `${audits}; limit ${precise(max_error)}`],
    [
      "Waiting",
      count(total.waiting),
      total.waiting ? h("a", { href: href("inbox") }, "Open the inbox") : "for a person",
    ],
  );
}

function automatic(days, tallies) {
  const listed = days.flatMap((iso) => tallies.get(iso) ?? []);
  const values = days.map((iso) => tallies.get(iso)?.automatic_share ?? null);
  const chart = byDay({
    label: "Automatic share by day",
    days,
    series: [
      { name: "Automatic", kind: "main", values },
      { name: "Sent to a person", kind: "faint", values: values.map((share) => (share === null ? null : 1 - share)) },
    ],
    top: 1,
    format: percent,
    describe(at) {
      const tally = tallies.get(days[at]);
      return tally ? `${count(tally.automatic)} of ${plural(tally.decided, "item")}` : "no items";
    },
  });
  const rows = listed.map((it) => [day(it.day), count(it.decided), count(it.automatic), percent(it.automatic_share)]);
  const about = "Items decided without a person, by day (UTC)";
  return figure({ title: "Automatic share", about }, chart, asTable(["Day", "Items", "Automatic", "Share"], rows));
}

function error(days, tallies, most) {
  const heading = { title: "Measured error", about: "Wrong automatic decisions, estimated from all audits to date" };
  const values = days.map((iso) => tallies.get(iso)?.error_to_date ?? null);
  if (values.every((value) => value === null)) {
    const help =
      "The calibrated strategy sends a random sample of its decisions to the inbox. Your rulings measure it.";
    return figure(heading, empty("check", "No audits to show", help));
  }
  const chart = byDay({
    label: "Measured error against the limit",
    days,
    series: [{ name: "Measured error", kind: "line", values }],
    limit: most !== null && { name: `Limit ${precise(most)}`, kind: "limit", value: most },
    format: precise,
    describe: (at) => (values[at] === null ? "no figure" : precise(values[at])),
  });
  const listed = days.flatMap((iso) => tallies.get(iso) ?? []);
  const rows = listed.map((it) => [day(it.day), count(it.audited), count(it.audited_wrong), precise(it.error_to_date)]);
  return figure(heading, chart, h("p.aside", WEIGHTED), asTable(["Day", "Audits", "Wrong", "Error to date"], rows));
}

function trusted(trust) {
  const body = h("div");
  const categories = [...new Set(trust.flatMap((record) => Object.keys(record.categories)))].sort();

  function draw(category) {
    const rows = trust.map(({ name, ...whole }) => {
      const record = category === undefined ? whole : whole.categories[category];
      if (!record?.ruled) return { name, value: null, detail: "no rulings yet" };
      return { name, value: record.trust, detail: `matched ${count(record.agreed)} of ${count(record.ruled)}` };
    });
    const cells = rows.map(({ name, value, detail }) => [name, detail, percent(value)]);
    fill(body, shares("Trust in each reviewer", rows), asTable(["Reviewer", "Record", "Trust"], cells));
  }

  function choose(at) {
    const { params } = here();
    readdress(href("panels", { ...params, category: categories[at] }));
    draw(categories[at]);
  }

  const chosen = categories.indexOf(here().params.category);
  draw(categories[chosen]);
  const options = [[-1, "All categories"], ...categories.map((name, at) => [at, name || "No category"])];
  const control = categories.length > 1 && select("Category", options, chosen, choose);
  const about = "The chance that a reviewer's vote matches the next ruling";
  return figure({ title: "Trust", about, control, full: true }, body);
}
