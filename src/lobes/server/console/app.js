// Signs in, and shows the view that the address names.

import { historyView } from "./inbox/history.js";
import { inboxView } from "./inbox/view.js";
import * as api from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { forgetAll, keep, kept } from "./lib/kept.js";
import { explain } from "./lib/messages.js";
import { decoded, here, href, readdress } from "./lib/page.js";
import { failure, load } from "./lib/parts.js";
import { setCaller } from "./lib/person.js";
import { panelsView } from "./reports/panels.js";
import { spendView } from "./reports/spend.js";
import { sessionsView } from "./sessions/view.js";
import { applyTheme, frame, signIn } from "./shell.js";

const VIEWS = { inbox: inboxView, history: historyView, sessions: sessionsView, panels: panelsView, spend: spendView };

const root = document.getElementById("app");
let signedIn = new AbortController();
let leaving = new AbortController();
let shell = null;
let shown = null;

function takeToken() {
  const given = /^#token=([^&]+)/.exec(location.hash);
  if (!given) return false;
  readdress(href("inbox"));
  forgetPerson();
  keep("token", decoded(given[1]));
  return true;
}

async function start() {
  if (!kept("token")) return signOut();
  const { signal } = signedIn;
  try {
    const served = await api.served();
    if (signal.aborted) return;
    setCaller(served.me);
    shell = { served, ...frame(Object.keys(VIEWS), () => signOut(), signal) };
  } catch (error) {
    if (error.status === 403) signOut("That token does not open the console.");
    else if (!signal.aborted) fill(root, failure(error, start));
    return;
  }
  fill(root, shell.element);
  route();
}

/** Nothing of one person's may reach the next: no name, no draft and no late answer. */
function forgetPerson() {
  leaving.abort();
  signedIn.abort();
  [signedIn, shell, shown] = [new AbortController(), null, null];
  document.querySelector("dialog")?.close();
  fill(root);
  forgetAll();
}

function signOut(complaint) {
  forgetPerson();
  const enter = (typed) => {
    forgetPerson();
    keep("token", typed);
    start();
  };
  fill(root, signIn(enter, complaint)).querySelector("input").focus();
}

/** A view that has called `onMove` follows the address by itself, for as long as the address is its own. */
function route() {
  if (!shell) return;
  const { view, params } = here();
  const name = Object.hasOwn(VIEWS, view) ? view : "inbox";
  if (shown?.name === name && shown.move) return shown.move();
  leaving.abort();
  leaving = new AbortController();
  const mine = (shown = { name });
  const context = { params, signal: leaving.signal, served: shell.served, onMove: (move) => (mine.move = move) };
  const element = h("div.view");
  shell.show(name, element);
  load(element, async () => VIEWS[name](context));
}

addEventListener("hashchange", () => (takeToken() ? start() : route()));
addEventListener("unauthorized", () => signOut(explain({ type: "unauthorized" })));
takeToken();
applyTheme();
start();
