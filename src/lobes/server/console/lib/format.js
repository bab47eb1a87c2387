// Numbers, money and dates for people.

import { h } from "./dom.js";

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
];

export const count = (number) => number.toLocaleString("en-US");
export const compact = (number) => number.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const clipped = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

export function percent(share, places = 0) {
  return share == null ? "–" : share.toLocaleString("en-US", { style: "percent", maximumFractionDigits: places });
}

/** Cents where they suffice, and more places for small sums. An exact decimal rounds as `lobes costs` rounds it. */
export function dollars(amount, trimmed = false) {
  const size = Math.abs(amount);
  const exponent = Number(size.toExponential().split("e")[1]);
  const places = size >= 1 || !size ? 2 : Math.min(20, Math.max(4, 1 - exponent));
  const digits = { minimumFractionDigits: trimmed ? 2 : places, maximumFractionDigits: places };
  const style = { style: "currency", currency: "USD", roundingMode: "halfEven" };
  return new Intl.NumberFormat("en-US", { ...style, ...digits }).format(amount);
}

export function cost({ total, known }) {
  if (total !== null) return dollars(total);
  return Number(known) ? `at least ${dollars(known)}` : "cost unknown";
}

export function promptTokens(usage) {
  return usage.input_tokens + usage.cache_read_tokens + usage.cache_write_5m_tokens + usage.cache_write_1h_tokens;
}

/** "2027-01-31" as "Jan 31". Days are in UTC, as the store keeps them. */
export function day(iso) {
  return new Date(iso).toLocaleDateString("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
}

/** The last `length` days, ending today. */
export function lastDays(length) {
  const now = Date.now();
  return Array.from({ length }, (_, at) => new Date(now - (length - 1 - at) * 864e5).toISOString().slice(0, 10));
}

export function ago(moment) {
  const date = new Date(moment);
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, since(date));
}

/** Keeps each `ago` true in a page that is not drawn again. */
export function updateTimes() {
  for (const time of document.querySelectorAll("time")) {
    const text = since(new Date(time.dateTime));
    if (time.textContent !== text) time.textContent = text;
  }
}

function since(date) {
  const seconds = (Date.now() - date) / 1000;
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? [];
  return unit ? `${Math.floor(seconds / size)}${unit} ago` : "just now";
}
