// Addresses, keys and timers. What a view starts here ends with its `signal`.

const POLL_MS = 4000;

/** Names go in the fragment's query, where any character is safe and the server never sees them. */
export function href(view, params = {}) {
  return `#/${view}${queryOf(params)}`;
}

export function queryOf(params) {
  const pairs = Object.entries(params).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one]));
  const query = String(new URLSearchParams(pairs));
  return query && `?${query}`;
}

export function here() {
  const [path, query] = location.hash.split("?");
  return { view: path.slice("#/".length), params: Object.fromEntries(new URLSearchParams(query)) };
}

/** Calls `handle` for plain keys that are pressed outside a text field or a dialog. */
export function onKey(signal, handle) {
  const listen = (event) => {
    const modified = event.ctrlKey || event.metaKey || event.altKey || event.isComposing;
    if (!modified && !event.target.closest("dialog, textarea, select, input:not([type=radio])")) handle(event);
  };
  document.addEventListener("keydown", listen, { signal });
}

/** Repeats `work` while the tab is in view. A failure waits for the next round, as the shell shows a lost server. */
export async function poll(signal, work) {
  while (!signal.aborted) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (!signal.aborted && !document.hidden) await work().catch(() => {});
  }
}
