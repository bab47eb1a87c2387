// Items, arguments and documents, as a person reads them.

import { exact, h } from "./dom.js";
import { icon } from "./icons.js";
import { link } from "./markdown.js";
import { button } from "./parts.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** An item's fields, for reading. */
export function fields(data) {
  return pairs(data, (value) => h("dd", { dir: "auto" }, readable(value)));
}

/** Any JSON value as text, lists and fields. */
export function readable(value) {
  if (JSON.isRawJSON?.(value)) return value.rawJSON;
  if (value === null) return h("span.muted", "none");
  if (typeof value !== "object") return String(value);
  if (!Object.keys(value).length) return h("span.muted", "empty");
  if (Array.isArray(value.$document)) return value.$document.map(block);
  if (!Array.isArray(value)) return fields(value);
  return h(
    "ol.values",
    value.map((one) => h("li", readable(one))),
  );
}

/** A call's arguments, whole. Quotes tell "5" from 5, and show where a text really ends. */
export function args(data) {
  if (!Object.keys(data).length) return h("p.muted", "No arguments");
  return pairs(data, (value) => {
    if (typeof value !== "string") return h("dd", h("pre", exact(json(value))));
    const lines = value.split("\n").length;
    return h("dd", lines > 1 && h("small.muted", `${lines} lines`), h("pre.quoted", exact(value)));
  });
}

/** Citations, each with the part of `answer` that it supports. */
export function sources(citations, answer = "") {
  if (!citations.length) return null;
  const letters = [...answer]; // Spans count code points.
  const source = ({ title, url, pages, quote, span }) =>
    h(
      "li",
      h(
        "p",
        link(url, title ?? url ?? "A document"),
        pages.length > 0 && h("span.muted", ` · page ${pages.join(", ")}`),
      ),
      quote && h("q", { dir: "auto" }, quote),
      span && h("p.muted.clip", `Cited for: ${letters.slice(...span).join("")}`),
    );
  return h("ol.sources", { "aria-label": "Sources" }, citations.map(source));
}

function pairs(data, show) {
  return h(
    "dl.pairs",
    Object.entries(data).map(([name, value]) => h("div", h("dt", exact(name)), show(value))),
  );
}

export function json(value) {
  return JSON.stringify(value, null, 2);
}

/** A content block of a document in an item. Only what the item itself holds is shown: an address stays a link. */
function block({ type, text, title, source = {} }) {
  if (type === "text") return h("p.prose", text);
  const name = [icon("file"), title ?? (type === "image" ? "Image" : "Document")];
  if (source.type === "url") return h("p.document", link(source.url, name));
  if (source.type === "base64" && PICTURES.includes(source.media_type)) {
    return h("img.picture", {
      src: `data:${source.media_type};base64,${source.data}`,
      alt: title ?? "An attached image",
    });
  }
  if (source.type === "base64") return button(name, () => savePdf(source.data, title ?? "document"), ".small");
  const content = source.type === "text" ? source.data : source.content;
  if (!content) return h("p.document", name, h("span.muted", " (an uploaded file, which the console cannot show)"));
  return h("details", h("summary.document", name), Array.isArray(content) ? content.map(block) : h("p.prose", content));
}

function savePdf(base64, name) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  save(new Blob([bytes], { type: "application/pdf" }), name.replace(/(\.pdf)?$/i, ".pdf"));
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
