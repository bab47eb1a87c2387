// The server's routes. A session is named by any object with its `agent`, `scope` and `id`.

import { bytes, events, get, post } from "./http.js";
import { queryOf } from "./page.js";

const panelPath = (panel, rest) => `panels/${part(panel)}/${rest}`;
const sessionPath = ({ agent, scope, id }, rest = "", query = {}) =>
  `agents/${part(agent)}/sessions/${part(id)}${rest}${queryOf({ scope, ...query })}`;

function part(name) {
  if (/^\.\.?$/.test(name)) throw new Error(`A browser cannot ask for the id “${name}”.`);
  return encodeURIComponent(name);
}

/** The first `depth` pages of a list, as one. */
async function pages(path, query, depth = Infinity) {
  const all = await get(path + queryOf(query));
  for (let read = 1; read < depth && all.next; read++) {
    const { data, next } = await get(path + queryOf({ ...query, cursor: all.next }));
    Object.assign(all, { data: all.data.concat(data), next });
  }
  return all;
}

export async function served() {
  const [me, agents, panels] = await Promise.all([get("me"), pages("agents", {}), pages("panels", {})]);
  return { me, agents: agents.data, panels: panels.data };
}

export const counts = () => get("inbox/counts");
export const calls = (depth) => pages("inbox/calls", {}, depth);
export const markdown = (text) => post("markdown", { text });

export const queue = (panel, depth) => pages(panelPath(panel, "queue/rows"), {}, depth);
export const items = (panel, filters, depth) => pages(panelPath(panel, "items"), filters, depth);
export const item = (panel, id) => get(panelPath(panel, `items/${part(id)}`));
export const rule = (panel, id, ruling) => post(panelPath(panel, `items/${part(id)}/rulings`), ruling);
export const trust = (panel) => get(panelPath(panel, "trust"));
export const report = (panel) => get(panelPath(panel, "report"));

export const sessions = (filters, depth) => pages("search", filters, depth);
export const session = (which) => get(sessionPath(which));
export const file = (which, id) => bytes(sessionPath(which, `/files/${part(id)}`));
export const follow = (which, signal) => events(sessionPath(which, "/events"), signal);
export const cancel = (which, if_cursor) => post(sessionPath(which, "/cancel"), { if_cursor });
export const resume = (which, if_cursor) => post(sessionPath(which, "/resume", { wait: false }), { if_cursor });
export const decide = (which, decided) => post(sessionPath(which, "/approvals", { wait: false }), decided);
export const send = (which, prompt, key) =>
  post(sessionPath(which, "/messages", { wait: false }), { prompt }, { "Idempotency-Key": key });

export async function costs(by, since) {
  const { data, total } = await pages("costs", { by, since });
  return { total, rows: data.map((row) => ({ ...row.key, ...row })) };
}
