// Signs in, and shows the view that the address names.

import { inboxView } from "./inbox/view.js";
import * as api from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { forgetToken, setToken, token } from "./lib/http.js";
import { here, href } from "./lib/page.js";
import { failure, load } from "./lib/parts.js";
import { panelsView } from "./reports/panels.js";
import { spendView } from "./reports/spend.js";
import { sessionsView } from "./sessions/view.js";
import { applyTheme, frame, signIn } from "./shell.js";

const VIEWS = { inbox: inboxView, sessions: sessionsView, panels: panelsView, spend: spendView };

const root = document.getElementById("app");
let shell = null;
let leaving = new AbortController();

function takeToken() {
  const given = /^#token=([^&]+)/.exec(location.hash);
  if (!given) return false;
  history.replaceState(null, "", href("inbox"));
  setToken(new URLSearchParams(`token=${given[1].replaceAll("+", "%2B")}`).get("token"));
  return true;
}

async function start() {
  if (!token()) return signOut();
  try {
    const served = await api.served();
    shell = { served, ...frame(Object.keys(VIEWS), () => signOut()) };
  } catch (error) {
    if (error.status !== 401) fill(root, failure(error, start));
    return;
  }
  fill(root, shell.element);
  route();
}

function signOut(complaint) {
  leaving.abort();
  shell = null;
  forgetToken();
  const enter = (typed) => {
    setToken(typed);
    start();
  };
  fill(root, signIn(enter, complaint)).querySelector("input").focus();
}

function route() {
  if (!shell) return;
  leaving.abort();
  leaving = new AbortController();
  const { view, params } = here();
  const name = Object.hasOwn(VIEWS, view) ? view : "inbox";
  const context = { params, signal: leaving.signal, served: shell.served };
  const element = h("div.view");
  shell.show(name, element, leaving.signal);
  load(element, () => VIEWS[name](context));
}

addEventListener("hashchange", () => (takeToken() ? start() : route()));
addEventListener("unauthorized", () => signOut("The server does not accept that token."));
takeToken();
applyTheme();
start();
