// What the two reports share.

import { fill, h } from "../lib/dom.js";
import { lastDays } from "../lib/format.js";
import { adjust, poll } from "../lib/page.js";
import { select, table } from "../lib/parts.js";

const PERIODS = ["7", "30", "90", "365"];

/** The control for the period, and a function that gives its days. */
export function period(params) {
  const chosen = PERIODS.includes(params.days) ? params.days : "30";
  const options = PERIODS.map((days) => [days, `Last ${days} days`]);
  const control = select("Period", options, chosen, (days) => adjust({ days }));
  return { days: () => lastDays(Number(chosen)), control };
}

export function page(title, controls, content) {
  return [h("header.bar.wide", h("h1", title), controls), h("div.scroll", { tabindex: 0 }, content)];
}

/** Shows what `draw` makes of what `read` gives, and again whenever that changes. Open tables stay open. */
export async function live(signal, read, draw) {
  const element = h("div.live");
  const tables = () => [...element.querySelectorAll("details")];
  let drawn;

  async function refresh() {
    const data = await read();
    if (JSON.stringify(data) === drawn) return;
    drawn = JSON.stringify(data);
    const opened = tables().map((one) => one.open);
    element.style.minHeight = `${element.offsetHeight}px`; // Charts get their height later, which would move the page.
    fill(element, draw(data));
    tables().forEach((one, at) => (one.open = opened[at]));
  }

  await refresh();
  poll(signal, refresh);
  return element;
}

/** Each is a label, a figure and a line beneath it. */
export function stats(...all) {
  return h(
    "dl.stats.card",
    all.map(([label, value, line]) => h("div", h("dt", label), h("dd", h("b", value), h("small", line)))),
  );
}

export function figure({ title, about, control, full }, ...content) {
  const heading = h("header", h("div", h("h2", title), h("p", about)), control);
  return h(`section.figure.card${full ? ".full" : ""}`, heading, content);
}

/** A chart's numbers, for those who cannot see it or want them exact. */
export function asTable(headings, rows) {
  return h("details", h("summary", "Show as a table"), table(headings, rows));
}
