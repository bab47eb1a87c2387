// A reply's Markdown. The server parses it into a tree, from which only these elements are built. None can fetch.

import * as api from "./api.js";
import { fill, h } from "./dom.js";
import { sleep } from "./page.js";

const TAGS = new Set("p br hr em strong s code pre blockquote ul ol li table thead tbody tr th td".split(" "));
const LINK = /^(https?:\/\/|mailto:)/i;
const REMEMBERED = 200;
const PAUSE_MS = 150;

const parsed = new Map();

/** Leads to another site, and shows where. Any other address is left out. */
export function link(address, ...content) {
  if (!LINK.test(address ?? "")) return h("span", content);
  return h("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, content);
}

/** `append` adds to a reply that is being written. Text that cannot be parsed is shown as it is. */
export function markdown(text) {
  const element = h("div.markdown", { dir: "auto" });
  let [drawn, drawing] = [null, false];
  const draw = (nodes) => fill(element, nodes?.map(build) ?? h("p.prose", text));

  async function catchUp() {
    drawing = true;
    while (drawn !== text) {
      drawn = text;
      const { nodes } = await api.markdown(drawn).catch(() => ({}));
      draw(nodes);
      if (nodes && drawn === text) parsed.set(text, nodes);
      if (parsed.size > REMEMBERED) parsed.delete(parsed.keys().next().value);
      await sleep(PAUSE_MS + text.length / 50); // Each round parses all of it.
    }
    drawing = false;
  }

  function append(more) {
    text += more;
    if (!drawing) catchUp();
  }

  draw(parsed.get(text));
  if (text && !parsed.has(text)) catchUp();
  return { element, append };
}

function build(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...rest] = node;
  const children = rest.map(build);
  if (tag === "a") return link(attributes.href, children);
  if (/^h[1-6]$/.test(tag)) return h(`h${Math.min(6, Number(tag[1]) + 2)}`, children); // Below the page's own.
  const { start, "data-align": align } = attributes;
  const element = h(TAGS.has(tag) ? tag : "span", { start, "data-align": align }, children);
  return tag === "table" ? h("div.wide", { tabindex: 0 }, element) : element;
}
