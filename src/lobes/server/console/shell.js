// The frame around every view, and the sign-in form.

import * as api from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { count, sentence } from "./lib/format.js";
import { icon } from "./lib/icons.js";
import { href, poll } from "./lib/page.js";
import { badge, notice } from "./lib/parts.js";
import { askName, name } from "./lib/person.js";

const THEME_KEY = "lobes.theme";
const THEMES = ["system", "light", "dark"];

const theme = () => localStorage.getItem(THEME_KEY) ?? THEMES[0];
const brand = () => h("div.brand", h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "lobes");

export function applyTheme() {
  document.documentElement.dataset.theme = theme();
}

export function frame(views, signOut) {
  const waiting = badge("", "accent");
  const links = views.map((view) =>
    h("a", { href: href(view) }, icon(view), sentence(view), view === "inbox" && waiting),
  );
  const person = h("button", { onclick: askName });
  const themer = h("button", { onclick: nextTheme });
  const tools = h("div.tools", person, themer, labelled(h("button", { onclick: signOut }), "leave", "Sign out"));
  const lost = notice("warn", h("b", "The server does not answer. "), "What you see may be out of date.");
  const main = h("main", { tabindex: -1 });
  lost.hidden = true;
  relabel();

  function relabel() {
    labelled(person, "person", name() ?? "Set your name");
    labelled(themer, "theme", `${sentence(theme())} theme`);
  }

  function nextTheme() {
    localStorage.setItem(THEME_KEY, THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
    applyTheme();
    relabel();
  }

  async function recount() {
    const counted = await api.waiting().catch(() => null);
    if (counted) fill(waiting, counted.number > 0 && `${count(counted.number)}${counted.more ? "+" : ""}`);
  }

  function show(view, element, signal) {
    links.forEach((link, at) => (link.ariaCurrent = views[at] === view ? "page" : null));
    document.title = `${sentence(view)} · lobes`;
    fill(main, element).focus();
    addEventListener("renamed", relabel, { signal });
    addEventListener("decided", recount, { signal });
    addEventListener("reachable", () => (lost.hidden = true), { signal });
    addEventListener("unreachable", () => (lost.hidden = false), { signal });
    recount();
    poll(signal, recount);
  }

  const side = h("header.side", brand(), h("nav", { "aria-label": "Views" }, links), tools);
  return { element: h("div.shell", side, h("div.stage", lost, main)), show };
}

function labelled(control, picture, label) {
  control.ariaLabel = label; // A phone shows only the icon.
  return fill(control, icon(picture), h("span.clip", label));
}

export function signIn(enter, complaint) {
  const input = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    enter(input.value.trim());
  };
  const help = [
    "Open the link that ",
    h("code", "lobes serve"),
    " printed, or paste its token. This tab alone keeps it.",
  ];
  return h(
    "main",
    h(
      "form.gate.card.stack",
      { onsubmit },
      brand(),
      h("div", h("h1", "Sign in to the console"), h("p.muted", help)),
      complaint && notice("bad", complaint),
      h("label.field", "Token", input),
      h("button.button.primary", "Sign in"),
    ),
  );
}
