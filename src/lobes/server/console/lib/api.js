// The server's routes. A session is named by any object with its `agent`, `scope` and `id`.

import { events, get, post } from "./http.js";
import { queryOf } from "./page.js";

const panelPath = (panel, rest) => `panels/${part(panel)}/${rest}`;
const sessionPath = ({ agent, scope, id }, rest = "", query = {}) =>
  `agents/${part(agent)}/sessions/${part(id)}${rest}${queryOf({ scope, ...query })}`;

function part(name) {
  if (/^\.\.?$/.test(name)) throw new Error(`A browser cannot ask for the id “${name}”: use the lobes command.`);
  return encodeURIComponent(name);
}

/** The first `depth` pages of a list, as one. */
async function pages(path, query, depth = Infinity, first = null) {
  const all = first ?? (await get(path + queryOf(query)));
  for (let read = 1; read < depth && all.next; read++) {
    const { data, next } = await get(path + queryOf({ ...query, cursor: all.next }));
    Object.assign(all, { data: all.data.concat(data), next });
  }
  return all;
}

export async function served() {
  const [agents, panels] = await Promise.all([pages("agents", {}), pages("panels", {})]);
  return { agents: agents.data, panels: panels.data };
}

export async function inbox(depth) {
  const { approvals, queues } = await get("inbox");
  const rest = queues.map((queue) => pages(panelPath(queue.panel, "queue"), {}, depth, queue));
  await Promise.all([pages("approvals", {}, depth, approvals), ...rest]);
  return { approvals, queues };
}

/** How many items and calls wait, and whether there are more than that. */
export async function waiting() {
  const [{ queues }, approvals] = await Promise.all([get("inbox?limit=1"), get("approvals")]);
  const counts = [...queues.map((queue) => queue.waiting), ...approvals.data.map((one) => one.pending.length)];
  return { number: counts.reduce((sum, number) => sum + number, 0), more: approvals.next !== null };
}

export const item = (panel, id) => get(panelPath(panel, `items/${part(id)}`));
export const rule = (panel, id, ruling) => post(panelPath(panel, `items/${part(id)}/rulings`), ruling);
export const trust = (panel) => get(panelPath(panel, "trust"));
export const report = (panel) => get(panelPath(panel, "report"));
export const itemsRoute = (panel) => `POST /v1/${panelPath(panel, "items")}`;

export const sessions = (agent, depth) => pages("sessions", { agent }, depth);
export const session = (which) => get(sessionPath(which));
export const follow = (which, signal) => events(sessionPath(which, "/events"), signal);
export const cancel = (which) => post(sessionPath(which, "/cancel"));
export const resume = (which) => post(sessionPath(which, "/resume", { wait: false }));
export const decide = (which, decided) => post(sessionPath(which, "/approvals", { wait: false }), decided);
export const send = (which, prompt, key) =>
  post(sessionPath(which, "/messages", { wait: false }), { prompt }, { "Idempotency-Key": key });

export async function costs(by, since) {
  const { data, total } = await pages("costs", { by, since });
  return { total, rows: data.map((row) => ({ ...row.key, ...row })) };
}
