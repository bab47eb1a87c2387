// SVG charts. Each is drawn at its real width, so that its text keeps its size.

import { fill, h, svg } from "../lib/dom.js";
import { day, percent } from "../lib/format.js";

const HEIGHT = 210;
const MARGIN = { top: 12, right: 14, bottom: 26, left: 64 };
const LABEL_WIDTH = 76;

/**
 * Values by day. A series is `{name, kind, values}`, with null for a day that has no figure: "line" is joined, and the
 * other kinds are stacked bars. `unknown` marks the days whose value is only a lower bound.
 */
export function byDay({ label, days, series, format, describe, top, limit, unknown = [] }) {
  const readout = h("p.readout");
  const legend = [...series, limit, unknown.includes(true) && { name: "Partly or wholly unknown", kind: "unknown" }];
  const keys = legend.filter(Boolean).map(({ name, kind }) => h("span.key", { "data-kind": kind }, name));
  const stacks = days.map((_, at) => series.reduce((sum, { values }) => sum + (values[at] ?? 0), 0));
  const ticks = ticksTo(top ?? Math.max(...stacks, (limit?.value ?? 0) * 1.25));

  const plot = responsive(label, (width) => {
    const step = (width - MARGIN.left - MARGIN.right) / days.length;
    const x = (at) => MARGIN.left + step * (at + 0.5);
    const y = (value) => MARGIN.top + (HEIGHT - MARGIN.top - MARGIN.bottom) * (1 - value / ticks.at(-1));
    const across = (kind, value) =>
      svg(`line.${kind}`, { x1: MARGIN.left, x2: width - MARGIN.right, y1: y(value), y2: y(value) });
    const column = (kind, at, low, high, size, more) =>
      svg(`rect.${kind}`, { x: x(at) - size / 2, width: size, y: y(high), height: y(low) - y(high), ...more });
    const bar = Math.min(step * 0.68, 28);
    const floors = days.map(() => 0);
    const bars = ({ kind, values }) =>
      values.map((value, at) => value > 0 && column(kind, at, floors[at], (floors[at] += value), bar));
    const labelled = (at) => (days.length - 1 - at) % Math.ceil(LABEL_WIDTH / step) === 0;
    const point = (at) => ({
      onpointerenter: () => fill(readout, h("b", day(days[at])), " ", describe(at)),
      onpointerleave: (event) => event.pointerType === "mouse" && fill(readout),
    });
    return canvas(width, HEIGHT, [
      ticks.map((tick) => [across("grid", tick), text(MARGIN.left - 8, y(tick) + 4, "end", format(tick))]),
      days.map((iso, at) => labelled(at) && text(Math.min(x(at), width - 20), HEIGHT - 7, "middle", day(iso))),
      unknown.map((is, at) => is && column("unknown", at, 0, ticks.at(-1), bar)),
      series.map((one) => (one.kind === "line" ? line(one.values, x, y) : bars(one))),
      limit && across("limit", limit.value),
      days.map((_, at) => column("hover", at, 0, ticks.at(-1), step, point(at))),
    ]);
  });
  return h("div.chart", plot, h("div.legend", keys, readout));
}

/** One bar from 0 to 100% for each row, `{name, value, detail}`. */
export function shares(label, rows) {
  const [row, edge] = [44, 16];
  const floor = rows.length * row + 6;
  return responsive(label, (width) => {
    const x = (share) => edge + share * (width - 2 * edge);
    const room = Math.floor((width - 200) / 7);
    const bars = rows.map(({ name, value, detail }, at) => {
      const bar = (kind, share) =>
        svg(`rect.${kind}`, { x: x(0), y: at * row + 24, width: x(share) - x(0), height: 8, rx: 4 });
      return [
        svg("text.name", { x: x(0), y: at * row + 16 }, name.length > room ? `${name.slice(0, room)}…` : name),
        text(x(1), at * row + 16, "end", [detail, svg("tspan.name", { dx: 10 }, percent(value))]),
        bar("track", 1),
        bar("main", value ?? 0),
      ];
    });
    const axis = [0, 0.25, 0.5, 0.75, 1].map((tick) => [
      svg("line.grid", { x1: x(tick), x2: x(tick), y1: floor, y2: floor + 5 }),
      text(x(tick), floor + 19, "middle", percent(tick)),
    ]);
    return canvas(width, floor + 24, [bars, svg("line.grid", { x1: x(0), x2: x(1), y1: floor, y2: floor }), axis]);
  });
}

function line(values, x, y) {
  const points = values.flatMap((value, at) => (value === null ? [] : [[x(at), y(value)]]));
  const dotted = points.length > 45 ? points.slice(-1) : points;
  return [
    svg("polyline.line", { points: points.join(" ") }),
    dotted.map(([cx, cy]) => svg("circle.main", { cx, cy, r: 2.5 })),
  ];
}

/** Round steps from zero that reach `most`. */
function ticksTo(most) {
  const rough = (most || 1) / 4;
  const step = [1, 2, 2.5, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((n) => n >= rough);
  return Array.from({ length: Math.ceil((most || 1) / step) + 1 }, (_, at) => at * step);
}

function responsive(label, draw) {
  const frame = h("div.plot", { role: "img", "aria-label": label });
  let drawn = 0;
  new ResizeObserver(
    ([
      {
        contentRect: { width },
      },
    ]) => {
      if (width && width !== drawn) requestAnimationFrame(() => fill(frame, draw((drawn = width))));
    },
  ).observe(frame);
  return frame;
}

const canvas = (width, height, content) => svg("svg", { width, height }, content);
const text = (x, y, anchor, content) => svg("text", { x, y, "text-anchor": anchor }, content);
