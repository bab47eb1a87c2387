// The frame around every view, and the sign-in form.

import { receipts } from "./inbox/receipts.js";
import * as api from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { count, sentence, updateTimes } from "./lib/format.js";
import { icon } from "./lib/icons.js";
import { href, poll } from "./lib/page.js";
import { badge, notice } from "./lib/parts.js";
import { askName, isNamedByToken, name } from "./lib/person.js";

const THEME_KEY = "lobes.theme";
const THEMES = ["system", "light", "dark"];

const theme = () => localStorage.getItem(THEME_KEY) ?? THEMES[0];
const brand = () => h("div.brand", h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "lobes");

export function applyTheme() {
  document.documentElement.dataset.theme = theme();
}

export function frame(views, signOut, signal) {
  const waiting = badge("", "accent");
  const links = views.map((view) =>
    h("a", { href: href(view) }, icon(view), sentence(view), view === "inbox" && waiting),
  );
  const person = h("button", { onclick: askName, disabled: isNamedByToken() });
  const themer = h("button", { onclick: nextTheme });
  const tools = h("div.tools", person, themer, labelled(h("button", { onclick: signOut }), "leave", "Sign out"));
  const lost = notice("warn", h("b", "The server does not answer. "), "What you see may be out of date.");
  const main = h("main", { tabindex: -1 });
  lost.hidden = true;
  relabel();
  addEventListener("renamed", relabel, { signal });
  addEventListener("decided", () => recount().catch(() => {}), { signal });
  addEventListener("reachable", () => (lost.hidden = true), { signal });
  addEventListener("unreachable", () => (lost.hidden = false), { signal });
  recount().catch(() => {});
  poll(signal, recount);
  poll(signal, async () => updateTimes());

  function relabel() {
    labelled(person, "person", name() ?? "Set your name");
    labelled(themer, "theme", `${sentence(theme())} theme`);
  }

  function nextTheme() {
    localStorage.setItem(THEME_KEY, THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
    applyTheme();
    relabel();
  }

  /** This is all that an idle inbox asks for. Views listen for "counted", and read again if the version is new. */
  async function recount() {
    const counts = await api.counts();
    const number = Object.values(counts.items).reduce((sum, some) => sum + some, counts.calls + counts.failures);
    fill(waiting, number > 0 && `${count(number)}${counts.more.length ? "+" : ""}`);
    dispatchEvent(new CustomEvent("counted", { detail: counts }));
  }

  function show(view, element) {
    links.forEach((link, at) => (link.ariaCurrent = views[at] === view ? "page" : null));
    document.title = `${sentence(view)} · lobes`;
    fill(main, element).focus();
  }

  const side = h("header.side", brand(), h("nav", { "aria-label": "Views" }, links), tools);
  return { element: h("div.shell", side, h("div.stage", lost, receipts(signal), main)), show };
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
  const help = "Paste the token that you were given, or open its link. This tab alone keeps it.";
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
