// Addresses and timers. What a view starts here ends with its `signal`.

const POLL_MS = 4000;
const NONE = "-";

/** Names go in the fragment, which the server never sees. A part of the path may be null, as a scope can. */
export function href(view, params = {}, path = []) {
  const parts = path.map((part) => (part === NONE ? "%2D" : encodeURIComponent(part ?? NONE)));
  return `#/${[view, ...parts].join("/")}${queryOf(params)}`;
}

export function queryOf(params) {
  const pairs = Object.entries(params).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one]));
  const query = String(new URLSearchParams(pairs));
  return query && `?${query}`;
}

/** The address, as `href` takes it. */
export function here() {
  const [, route, query] = /^#?\/?([^?]*)(.*)/s.exec(location.hash);
  const [view, ...path] = route.split("/");
  const params = Object.fromEntries(new URLSearchParams(query));
  return { view, params, path: path.map((part) => (part === NONE ? null : decoded(part))) };
}

export const decoded = (part) => new URLSearchParams(`=${part.replace(/[+&]/g, encodeURIComponent)}`).get("");

// A link changes the address some time before the page hears of it, and a late answer must not undo that move.
let followed = location.hash;
addEventListener("hashchange", () => (followed = location.hash));

/** Gives what is shown another address, unless the person has already left it. */
export function readdress(address) {
  if (location.hash !== followed) return;
  history.replaceState(null, "", address);
  followed = location.hash;
}

/** Follows the address at once, so that no key can reach what the last one showed. */
export function go(address, { replace = false } = {}) {
  if (replace || address === location.hash) readdress(address);
  else history.pushState(null, "", address);
  dispatchEvent(new Event("hashchange"));
}

/** Changes some of the address's parameters, and leaves out the empty ones. */
export function adjust(changes) {
  const { view, params, path } = here();
  const filled = Object.entries({ ...params, ...changes }).filter(([, value]) => value);
  go(href(view, Object.fromEntries(filled), path), { replace: true });
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Repeats `work` while the tab is in view. A failure waits for the next round, as the shell shows a lost server. */
export async function poll(signal, work, ms = POLL_MS) {
  while (!signal.aborted) {
    await sleep(ms);
    if (!signal.aborted && !document.hidden) await work().catch(() => {});
  }
}
