// One panel: how much it decides alone, how often that is wrong, and whom it trusts.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, day, percent, plural } from "../lib/format.js";
import { href } from "../lib/page.js";
import { empty, select } from "../lib/parts.js";
import { byDay, shares } from "./charts.js";
import { asTable, figure, page, period, stats } from "./layout.js";

const precise = (share) => percent(share, 1);

export async function panelsView({ params, served }) {
  const names = served.panels.map((panel) => panel.name);
  if (!names.length) {
    const help = "Put a panel file (.toml) in the folder that you serve, and start the server again.";
    return page("Panels", null, empty("panels", "No panels are served", help));
  }
  const name = params.panel ?? names[0];
  const [report, trust] = await Promise.all([api.report(name), api.trust(name)]);
  const { days, control } = period("panels", params);
  const choose = (panel) => location.assign(href("panels", { ...params, panel }));
  const controls = [
    select(
      "Panel",
      names.map((one) => [one, one]),
      name,
      choose,
    ),
    control,
  ];
  if (!report.total.decided) {
    const help = "Send it an item. Its charts fill in as it decides and people rule.";
    return page(
      "Panels",
      controls,
      empty("panels", `${name} has decided nothing yet`, help, h("pre", api.itemsRoute(name))),
    );
  }
  const tallies = new Map(report.days.map((tally) => [tally.day, tally]));
  const figures = [automatic(days, tallies), error(days, tallies, report.max_error), trusted(trust)];
  return page("Panels", controls, h("div.report", totals(report), figures));
}

function totals({ total, max_error }) {
  const audits = total.audited ? `weighted over ${plural(total.audited, "audit")}` : "no audit yet";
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
    limit: most !== null && { name: `Limit (max_error) ${precise(most)}`, kind: "limit", value: most },
    format: precise,
    describe: (at) => (values[at] === null ? "no figure" : precise(values[at])),
  });
  const listed = days.flatMap((iso) => tallies.get(iso) ?? []);
  const rows = listed.map((it) => [day(it.day), count(it.audited), count(it.audited_wrong), precise(it.error_to_date)]);
  return figure(heading, chart, asTable(["Day", "Audits", "Wrong", "Error to date"], rows));
}

function trusted(trust) {
  const body = h("div");
  const categories = [...new Set(trust.flatMap((record) => Object.keys(record.categories)))].sort();

  function draw(category) {
    const rows = trust.map(({ id: name, ...whole }) => {
      const record = category === undefined ? whole : whole.categories[category];
      if (!record?.ruled) return { name, value: null, detail: "no rulings yet" };
      return { name, value: record.trust, detail: `matched ${count(record.agreed)} of ${count(record.ruled)}` };
    });
    const cells = rows.map(({ name, value, detail }) => [name, detail, percent(value)]);
    fill(body, shares("Trust in each reviewer", rows), asTable(["Reviewer", "Record", "Trust"], cells));
  }

  draw();
  const options = [["all", "All categories"], ...categories.map((name, at) => [at, name || "No category"])];
  const control = categories.length > 1 && select("Category", options, "all", (at) => draw(categories[at]));
  const about = "The chance that a reviewer's vote matches the next ruling";
  return figure({ title: "Trust", about, control, full: true }, body);
}
