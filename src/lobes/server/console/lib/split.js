// A list beside what is open from it. The address says what is open and how the list is filtered.

import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { keep, kept } from "./kept.js";
import { adjust, go, here } from "./page.js";
import { button, failure, loading, refill, select, toast } from "./parts.js";

const TYPING_MS = 200;

export const isPhone = () => matchMedia("(max-width: 860px)").matches;

/** A list that remembers how far it was paged and scrolled. `render(depth)` gives that many pages. */
export function pagedList(render, ondrawn = () => {}) {
  const element = h("div.scroll", { onscroll: () => drawn && element.checkVisibility() && remember() });
  let [name, depth, drawn, asked, latest] = [null, 1, false, 0, null];
  const remember = () => keep(name, { depth, top: element.scrollTop });
  const restore = () => (element.scrollTop = kept(name)?.top ?? 0);
  new ResizeObserver(() => drawn && restore()).observe(element); // It is hidden behind an entry on a phone.

  async function draw(mine) {
    const content = await render(depth);
    if (mine !== asked) return latest;
    refill(element, content);
    if (!drawn) restore();
    drawn = true;
    ondrawn();
  }

  const refresh = () => (latest = draw(++asked));

  /** Each name, such as one for each set of filters, has a place of its own. */
  function show(listed) {
    if (name === `list ${listed}` && drawn) return Promise.resolve();
    [name, drawn] = [`list ${listed}`, false];
    depth = kept(name)?.depth ?? 1;
    fill(element, loading());
    return refresh().catch(
      (error) =>
        drawn ||
        fill(
          element,
          failure(error, () => show(listed)),
        ),
    );
  }

  function deepen() {
    depth += 1;
    remember();
    return refresh().catch((error) => toast(error.message));
  }

  function more(key) {
    const control = button("Show more", deepen);
    control.dataset.key = `more ${key}`;
    return control;
  }

  return { element, show, refresh, deepen, more, wasScrolled: () => kept(name) !== null };
}

export const rows = (all) =>
  h(
    "ul.rows",
    all.map((one) => h("li", one)),
  );

export function row(link, key, current, ...content) {
  return h("a.row", { href: link, "data-key": key, "aria-current": key === current && "true" }, content);
}

/** `listAddress()` is the address with nothing open. On a phone, only one of the two panes shows. */
export function split(title, listing, detail, listAddress) {
  const element = h("div.split", h("section.pane", listing), detail);
  let listIsBehind = false; // In the browser's history.

  function mark(key, opened = key !== null) {
    listIsBehind ||= !opened;
    element.classList.toggle("opened", opened);
    for (const each of element.querySelectorAll(".row")) each.ariaCurrent = each.dataset.key === key ? "true" : null;
  }

  const toList = () => (listIsBehind && isPhone() ? history.back() : go(listAddress(), { replace: true }));
  const back = () => h("button.button.back", { "aria-label": `Back to ${title}`, onclick: toList }, icon("back"));
  return { element, mark, toList, back };
}

/** A search box for the parameter `q`, and a menu for each of `menus`: a parameter, a label and the options. */
export function filters(label, menus) {
  let timer;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => box.isConnected && adjust({ q: box.value }), TYPING_MS);
  };
  const box = h("input", { type: "search", "aria-label": label, placeholder: label, maxlength: 500, oninput });
  const selects = menus.map(([name, title, options]) => select(title, options, null, (to) => adjust({ [name]: to })));

  function follow() {
    const { params } = here();
    if (document.activeElement !== box) box.value = params.q ?? "";
    menus.forEach(([name, , options], at) => (selects[at].value = params[name] ?? options[0][0]));
  }

  return { element: h("div.filters", { role: "search" }, box, selects), follow };
}
