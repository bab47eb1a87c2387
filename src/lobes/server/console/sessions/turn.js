// A turn: the message, what the agent did about it, and what that cost.

import * as api from "../lib/api.js";
import { exact, h } from "../lib/dom.js";
import { ago, compact, cost, percent, promptTokens } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { markdown } from "../lib/markdown.js";
import { badge, button, cause, facts, notice, toast } from "../lib/parts.js";
import { args, readable, save, sources } from "../lib/values.js";

const STATES = {
  queued: ["Queued", "accent"],
  running: ["Running", "accent"],
  started: ["Running", "accent"],
  waiting: ["Waiting", "warn"],
  interrupted: ["Interrupted", "warn"],
  unknown: ["Outcome unknown", "warn"],
  failed: ["Failed", "bad"],
  error: ["Failed", "bad"],
  denied: ["Denied", "bad"],
  approved: ["Approved", "good"],
  done: ["Done", "good"],
  requested: ["Requested"],
  server: ["Server tool"],
  stopped: ["Stopped"],
  cancelled: ["Cancelled"],
};

const UNANSWERED = {
  failed: "This turn failed.",
  stopped: "This turn was stopped.",
  cancelled: "This turn was cancelled.",
  interrupted: "This turn was interrupted.",
};

/** The status of a session or of a call. */
export const status = (name) => badge(...(STATES[name] ?? [name]));
export const said = (...content) => h("div.said", content);

export function verdict(decision) {
  return decision && `${decision.approved ? "Approved" : "Denied"}${decision.by ? ` by ${decision.by}` : ""}`;
}

/** A call of the turn or of one of its children. Where a child's id is not unique, a waiting call's has a prefix. */
export function findCall(data, id) {
  const within = ({ steps }) => steps.flatMap((one) => [one, ...(one.child ? within(one.child) : [])]);
  const calls = within(data).filter(({ type }) => type === "tool_call");
  return calls.findLast((one) => one.id === id) ?? calls.findLast((one) => id.endsWith(`.${one.id}`));
}

export function asked({ prompt, attachments }) {
  return h("div.asked", h("p.prose", { dir: "auto" }, prompt), files("Attached", attachments));
}

/** With `resumable`, the page says elsewhere why it has no answer. */
export function turn(data, session, resumable) {
  return h("li.turn", asked(data), work(data, session), !resumable && unanswered(data), data.cost && billed(data));
}

/** Without `session`, as for a child, the files that it made are only named. */
function work({ steps, answer, output, citations, files: made }, session) {
  const typed = output !== null && typeof output === "object";
  const reply = answer !== null && said(typed ? h("div.card", readable(output)) : markdown(answer).element);
  const fetch = ({ id, name }) =>
    api.file(session, id).then(
      (blob) => save(blob, name),
      (error) => toast(error.message),
    );
  const names = made.map((file) => (session ? button(file.name, () => fetch(file), ".small") : file.name));
  return h("div.steps", steps.map(step), reply, sources(citations, answer), files("Made", names));
}

function unanswered({ status: state, error }) {
  if (!Object.hasOwn(UNANSWERED, state)) return null;
  return notice(state === "failed" ? "bad" : "plain", h("b", UNANSWERED[state]), " ", cause(error));
}

function files(label, names) {
  const each = names.map((name) => h("li", icon("file"), name));
  return names.length > 0 && h("ul.files", { "aria-label": label }, each);
}

export function call({ name, args: given, status: state, decision, result, child, source = [] }) {
  const title = h("code.clip", exact([...source, name].join(" › ")));
  return h(
    "details.call.card",
    { open: state === "waiting" },
    h(
      "summary",
      icon("tool"),
      title,
      h("span.muted.clip", verdict(decision), decision?.args && ", changed"),
      status(state),
    ),
    decision?.args && [h("p.muted", "As it was approved"), args(decision.args), h("p.muted", "As the model asked")],
    given && args(given),
    decision?.reason && h("p.prose", h("span.muted", decision.approved ? "Note: " : "Reason: "), decision.reason),
    child && h("div.child", { role: "group", "aria-label": `What ${name} did` }, work(child), unanswered(child)),
    result != null && child?.answer == null && h("pre", { tabindex: 0, role: "group", "aria-label": "Result" }, result),
  );
}

export function step(data) {
  if (data.type === "text") return said(markdown(data.text).element);
  return data.type === "compaction" ? facts("The history so far was summarised to make room.") : call(data);
}

function billed({ usage, cost: spent, at }) {
  const prompt = promptTokens(usage);
  return facts(
    cost(spent),
    `${compact(prompt)} tokens in, ${compact(usage.output_tokens)} out`,
    usage.cache_read_tokens > 0 && `${percent(usage.cache_read_tokens / prompt)} cached`,
    at && ago(at),
  );
}
