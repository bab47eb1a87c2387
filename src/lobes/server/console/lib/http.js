// Requests with the token. Addresses are relative, so the console also works under a proxy's prefix.

const KEY = "lobes.token";

export const token = () => sessionStorage.getItem(KEY);
export const setToken = (value) => sessionStorage.setItem(KEY, value);
export const forgetToken = () => sessionStorage.removeItem(KEY);

export async function get(path) {
  return parse(await (await request(path)).text());
}

export async function post(path, body = {}, headers = {}) {
  const options = { method: "POST", body: JSON.stringify(body) };
  return parse(await (await request(path, options, { "Content-Type": "application/json", ...headers })).text());
}

/** Server-sent events, in the batches in which they arrive. `EventSource` cannot send a token. */
export async function* events(path, signal) {
  const response = await request(path, { signal }, { Accept: "text/event-stream" });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield lines.filter((line) => line.startsWith("data: ")).map((line) => parse(line.slice("data: ".length)));
  }
}

async function request(path, options = {}, headers = {}) {
  const response = await fetch(`v1/${path}`, {
    ...options,
    headers: { Authorization: `Bearer ${token()}`, ...headers },
  }).catch((error) => {
    if (options.signal?.aborted) throw error;
    dispatchEvent(new Event("unreachable"));
    throw new Error("The server does not answer. Is lobes serve still running?");
  });
  dispatchEvent(new Event(response.status === 401 ? "unauthorized" : "reachable"));
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** An integer too long for a double keeps its digits, or a person would approve one order id and see another. */
function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
    return context ? JSON.rawJSON(context.source) : `about ${value}: this browser cannot show the exact number`;
  });
}
