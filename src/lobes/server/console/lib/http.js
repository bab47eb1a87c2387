// Requests with the token. Addresses are relative, so the console also works under a proxy's prefix.

import { kept } from "./kept.js";
import { explain } from "./messages.js";

const ANSWER_MS = 10_000;
const SERVER_FAULTS = ["store_error", "internal_error", "shutting_down"];

export const get = (path) => exchange(path, {});

/** An error is `refused` if the server said no. After any other, the request may or may not have taken effect. */
export function post(path, body = {}, headers = {}) {
  const options = { method: "POST", body: JSON.stringify(body) };
  return exchange(path, options, { "Content-Type": "application/json", ...headers });
}

/** Server-sent events, in the batches in which they arrive. `EventSource` cannot send a token. */
export async function* events(path, signal) {
  const response = await request(path, { signal }, { Accept: "text/event-stream" });
  if (!response.ok) return response.body?.cancel();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield lines.filter((line) => line.startsWith("data: ")).map((line) => parse(line.slice("data: ".length)));
  }
}

export async function bytes(path) {
  const response = await request(path, {}).catch(() => null);
  if (!response?.ok) throw new Error("The file cannot be fetched.");
  return response.blob();
}

function request(path, options, headers) {
  return fetch(`v1/${path}`, { ...options, headers: { Authorization: `Bearer ${kept("token")}`, ...headers } });
}

async function exchange(path, options, headers = {}) {
  const [late, token] = [new AbortController(), kept("token")];
  let timer = setTimeout(() => late.abort(), ANSWER_MS);
  let response, body;
  try {
    response = await request(path, { ...options, signal: late.signal }, headers);
    clearTimeout(timer);
    timer = setTimeout(() => late.abort(), 6 * ANSWER_MS); // A long session may be on its way over a slow line.
    body = parse(await response.text());
  } catch {
    body = null; // No answer, or a proxy's own page.
  }
  clearTimeout(timer);
  const problem = body?.error?.type && !response.ok ? body.error : null;
  const healthy = problem ? !SERVER_FAULTS.includes(problem.type) : body !== null && response.ok;
  const state = !healthy ? "unreachable" : response.status === 401 ? "unauthorized" : "reachable";
  if (token === kept("token")) dispatchEvent(new Event(state));
  if (healthy && !problem) return body;
  const message = problem ? explain(problem) : "The server does not answer.";
  const status = problem && response.status;
  throw Object.assign(new Error(message), { status, refused: healthy && status < 500 });
}

/** An integer too long for a double keeps its digits, or a person would approve one order id and see another. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
    return context ? JSON.rawJSON(context.source) : `about ${value}: this browser cannot show the exact number`;
  });
}
