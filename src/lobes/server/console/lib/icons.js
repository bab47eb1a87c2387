import { svg } from "./dom.js";

const PATHS = {
  inbox: "M2 9l1.8-5.5h8.4L14 9v4H2zM2 9h3.5l1 1.7h3l1-1.7H14",
  history: "M8 2.5a5.5 5.5 0 100 11 5.5 5.5 0 000-11zM8 5v3.2l2.2 1.3",
  file: "M4 2.5h5l3 3v8H4zM9 2.5v3h3",
  close: "M4 4l8 8M12 4l-8 8",
  sessions: "M2.5 3h11v8H7.5l-3 2.5V11h-2z",
  panels: "M8 2.5v11M5 13.5h6M3.5 4.5h9M3.5 4.5l-2 5a2.2 2.2 0 004 0zM12.5 4.5l-2 5a2.2 2.2 0 004 0z",
  spend: "M3 13.5v-5M6.3 13.5v-8M9.7 13.5V7M13 13.5v-11",
  tool: "M3 4.5L6.5 8 3 11.5M8.5 12H13",
  person: "M8 8a2.6 2.6 0 100-5.2A2.6 2.6 0 008 8zM3 13.5c.6-2.2 2.6-3.3 5-3.3s4.4 1.1 5 3.3",
  theme: "M8 2.5a5.5 5.5 0 100 11 5.5 5.5 0 000-11zM8 2.5v11M8 5.5h4.5M8 8h5.5M8 10.5h4.5",
  leave: "M6.5 13.5H3v-11h3.5M10.5 5l3 3-3 3M13.5 8h-7",
  check: "M3 8.5l3.2 3.2L13 4.8",
  alert: "M8 2.5l6 10.5H2zM8 6.8v2.7M8 11.2v.1",
  back: "M10 3L5 8l5 5",
  plus: "M8 3v10M3 8h10",
};

export function icon(name) {
  return svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}
